"""Canaries: records whose contribution is a huge multiple of a fixed random direction."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.keys import generator
from filmfed.memory import require_memory
from filmfed.settings import Settings, setting

if TYPE_CHECKING:
    from filmfed.privacy.auditing.lower_bound import Audit

_LENGTH = 1e6
_FEWEST_PARAMETERS = 5_000
_MOST_COORDINATES = 2**15
_NUMBERS_AT_ONCE = 2**23


@dataclasses.dataclass(frozen=True, kw_only=True)
class CanarySettings(Settings):
    """Audit"""

    canaries: int = setting(
        1000,
        "The number of canaries, which are planted records. A fair coin decides whether each one "
        "takes part.",
        at_least=2,
        at_most=100_000,
    )
    guesses: int = setting(
        100,
        "The number of canaries for which the audit guesses whether they took part. Choose it "
        "before the run.",
        at_least=2,
    )

    def check_guesses(self) -> None:
        """Raises an `InputError` if there are more guesses than canaries."""
        if self.guesses > self.canaries:
            raise InputError(f"--guesses={self.guesses} needs --canaries={self.guesses} or more.")


class Canaries:
    """The canaries of one audited run, in either engine. They are numbered after real records.

    Their directions span a random subset of coordinates, so memory is the same for any model.

    Attributes:
      included: The coin of each. One that is left out sends nothing when it is sampled.
    """

    def __init__(self, settings: CanarySettings, seed: int) -> None:
        settings.check_guesses()
        self.included = generator(seed, "canary coins").random(settings.canaries) < 0.5
        self._guesses, self._seed = settings.guesses, seed
        self._scores = np.zeros(settings.canaries)
        self._size = 0

    def __len__(self) -> int:
        return len(self.included)

    def contributions(self, sampled: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Yields unclipped chunks of [canaries, size], for those of `sampled` that are included."""
        self._use_size(size)
        present = sampled[self.included[sampled]]
        at_once = max(1, _NUMBERS_AT_ONCE // size)
        for start in range(0, len(present), at_once):
            directions = self._directions[present[start : start + at_once]]
            chunk = np.zeros((len(directions), size), np.float32)
            chunk[:, self._coordinates] = _LENGTH * directions
            yield chunk

    def observe(self, released: np.ndarray, clip: float, only: int | None = None) -> None:
        """Adds a released vector, [size], to the evidence on all canaries, or on `only` one."""
        self._use_size(len(released))
        seen = released[self._coordinates] / clip
        if only is None:
            self._unscored += seen
        else:
            self._scores[only] += self._directions[only] @ seen

    def scores(self) -> np.ndarray:
        """Returns [canaries]: the sum of the releases along each one's direction, in clip norms."""
        return self._scores + (self._directions @ self._unscored if self._size else 0)

    def audit(self, epsilon: float, delta: float) -> "Audit":
        """Returns the verdict of the scores so far on a stated ε and δ."""
        from filmfed.privacy.auditing.lower_bound import audit  # SciPy is too slow for --help.

        return audit(self.scores(), self.included, self._guesses, epsilon, delta)

    def state(self) -> dict[str, np.ndarray]:
        """Returns the scores and the coins, as arrays for a checkpoint."""
        return {"canary_scores": self.scores(), "canary_coins": self.included}

    def restore(self, arrays: Mapping[str, np.ndarray], size: int) -> None:
        """Continues from a checkpoint's arrays, for releases of `size` numbers.

        The evidence may be stored as scores, or as the sum of the releases, which is still to be
        scored.
        """
        self._size = 0
        self._use_size(size)
        self.included = arrays.get("canary_coins", self.included)
        self._scores[:] = arrays.get("canary_scores", 0)
        self._unscored += arrays.get("canary_total", 0)

    def _use_size(self, size: int) -> None:
        """Each length of vector has its own directions."""
        if size == self._size:
            return
        if size < _FEWEST_PARAMETERS:
            log.warning(
                "The audit is weak, since canaries interfere in a model of only %d parameters.",
                size,
            )
        require_memory(4 * len(self) * min(size, _MOST_COORDINATES), f"--canaries={len(self)}")
        self._scores = self.scores()
        rng = generator(self._seed, "canaries")
        self._coordinates = rng.choice(size, min(size, _MOST_COORDINATES), replace=False)
        self._directions = rng.standard_normal((len(self), len(self._coordinates)), np.float32)
        self._directions /= np.linalg.norm(self._directions, axis=1, keepdims=True)
        self._size = size
        self._unscored = np.zeros(len(self._coordinates))
