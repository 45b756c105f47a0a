"""Samplers choose the records, users or examples, that take part in each step."""

import abc
import dataclasses
import functools
from typing import ClassVar, Self

import numpy as np

from filmfed.keys import generator


@dataclasses.dataclass(frozen=True)
class Sampler(abc.ABC):
    """Draws about `size` of `population` records a step. Both numbers are public.

    Attributes:
      name: What the privacy statement calls it.
      is_independent: Whether one record's draws say nothing of another's. Only then does sampling
        still amplify privacy when clients keep state between rounds.
      uses_order: Whether a record's place in the population sets when it may take part.
    """

    population: int
    size: float

    name: ClassVar[str] = "custom"
    is_independent: ClassVar[bool] = False
    uses_order: ClassVar[bool] = False

    @property
    def rate(self) -> float:
        """The chance that a record takes part in a step that is open to it."""
        return float(self.size / self.population)

    @abc.abstractmethod
    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of the records in step `step`, from 0. `rng` is secret."""

    def over(self, population: int) -> Self:
        """Returns the sampler of another population, at the same rate."""
        return dataclasses.replace(self, population=population, size=self.rate * population)


class PoissonSampler(Sampler):
    """Each record takes part independently, so a sample may be empty."""

    name = "poisson"
    is_independent = True

    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of a Poisson sample."""
        return _poisson_sample(self.population, self.rate, rng)


class FixedSizeSampler(Sampler):
    """Samples exactly `size` records, without replacement."""

    name = "fixed"

    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of a uniform sample."""
        return np.sort(rng.choice(self.population, int(self.size), replace=False))


@dataclasses.dataclass(frozen=True)
class _OrderedSampler(Sampler):
    """Puts the records in one public order, drawn from `seed`."""

    seed: int = 0

    is_independent = True
    uses_order = True

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return generator(self.seed, "turns").permutation(self.population)


class CyclicSampler(_OrderedSampler):
    """Cycles through the records in a public order, `size` at a time.

    No schedule of this size has fewer participations, or wider gaps between them.
    """

    name = "cyclic"

    @property
    def min_separation(self) -> int:
        """The fewest steps between two participations of one record."""
        return self.population // int(self.size) - 1

    def max_participation(self, steps: int) -> int:
        """Returns the most times that one record takes part in the first `steps` steps."""
        return -(-steps * int(self.size) // self.population)  # Rounds up, in exact integers.

    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of the next records in the cycle. It does not use `rng`."""
        places = step * int(self.size) + np.arange(int(self.size))
        return np.sort(self._order[places % self.population])


@dataclasses.dataclass(frozen=True)
class GroupedPoissonSampler(_OrderedSampler):
    """Cycles through equal groups of records, and takes a Poisson sample of one in each step."""

    groups: int = 1

    name = "grouped poisson"

    @property
    def rate(self) -> float:
        """The chance that a record takes part in a step of its group."""
        return min(1.0, self.size / (self.population // self.groups))

    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of a Poisson sample of this step's group."""
        members = self._order[step % self.groups :: self.groups]
        return np.sort(members[_poisson_sample(len(members), self.rate, rng)])

    def over(self, population: int) -> Self:
        """Returns the sampler of another population, at the same rate within a group."""
        size = self.rate * (population // self.groups)
        return dataclasses.replace(self, population=population, size=size)


def _poisson_sample(population: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(population, rng.binomial(population, rate), replace=False))
