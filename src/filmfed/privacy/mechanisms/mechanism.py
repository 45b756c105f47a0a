"""What every mechanism is: sampling, noise and their price, in one object."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from filmfed.privacy.samplers import PoissonSampler, Sampler
from filmfed.privacy.secret import Secret

if TYPE_CHECKING:
    from dp_accounting import DpEvent

    from filmfed.backend import tf

NoiseState = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Release:
    """One sum that is about to be released, and the secret randomness for it.

    Attributes:
      index: The number of releases before it.
      clip: The bound on the L2 norm of each record in the sum.
      noise_multiplier: What the plan gave `Mechanism.event`.
      clients: The number of records in the sum. This is private, unless the schedule is public.
      secret: The source of `normal` and `generator`.
    """

    index: int
    clip: float
    noise_multiplier: float
    clients: int
    secret: Secret
    _calls: Iterator[int] = dataclasses.field(default_factory=itertools.count, repr=False)

    def normal(self, size: int) -> np.ndarray:
        """Returns [size] fresh standard Gaussian numbers in float64, with unbounded tails."""
        return self.secret.normal(*self._next_name(), size=size)

    def generator(self) -> np.random.Generator:
        """Returns a fresh cryptographic stream, for noise of any other distribution."""
        return self.secret.generator(*self._next_name())

    def _next_name(self) -> tuple[str | int, ...]:
        call = next(self._calls)
        return ("sum", self.index, call) if call else ("sum", self.index)


class Mechanism(abc.ABC):
    """Turns each step's sum of clipped records into a private release, and says what that costs.

    The engine draws the sample, clips each record and adds them up. A subclass writes `release`
    and `event`. ε is true only if the second describes the first.

    Attributes:
      name: What flags and stored results call it.
      adjacency: How neighbouring data sets differ.
      allows_adaptive_clip: Whether the noise is Gaussian and independent, so that the count of
        unclipped records can share its budget.
      noises_at_clients: Whether the server never holds a sum without noise.
      exposes_messages: Whether the server sees each client's noised message, not only their sum.
    """

    name: ClassVar[str] = "custom"
    adjacency: ClassVar[str] = "zero-out"
    allows_adaptive_clip: ClassVar[bool] = False
    noises_at_clients: ClassVar[bool] = False
    exposes_messages: ClassVar[bool] = False

    @abc.abstractmethod
    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds the noise to one step's sum.

        Args:
          total: [size], the sum of the clipped records.
          release: Its clip and noise multiplier, and the randomness to use.
          state: What the release before returned. Leave its arrays unchanged.

        Returns:
          The noised sum, [size], and the next state.
        """

    @abc.abstractmethod
    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> "DpEvent":
        """Returns what the first `steps` releases cost, as an event of `dp_accounting`.

        `sampler` is the mechanism's own, for the run's population and sample size.
        """

    def sampler(self, population: int, size: float) -> Sampler:
        """Returns the sampler that draws about `size` of `population` records in each step."""
        return PoissonSampler(population, size)

    def initial_state(self, size: int) -> NoiseState:
        """Returns the state of correlated noise before the first sum of `size` numbers.

        It is stored owner-only, and never exported. Its arrays keep their shapes, except that one
        which starts with no rows may gain some.
        """
        return {}

    def at_client(
        self, clipped: "tf.Tensor", key: "tf.Tensor", clip: "tf.Tensor", noise_multiplier: float
    ) -> "tf.Tensor":
        """Returns what a client adds to the sum, given its clipped vector, [size].

        `release` must undo the transformation. `key` is a seed for `tf.random.stateless_*`. It is
        public, so draw no noise from it.
        """
        return clipped

    @property
    def trust(self) -> str:
        """Who must be trusted, as a sentence of the privacy statement."""
        return "The server is trusted: it sees each update, and adds the noise."

    @property
    def trusted(self) -> str:
        """Who must be trusted, in a few words for a table."""
        return "the server"

    @property
    def changes_messages(self) -> bool:
        """Whether the mechanism overrides `at_client`."""
        return type(self).at_client is not Mechanism.at_client

    def abandons(self, clients: int) -> bool:
        """Returns whether a round in which this many clients answer must release nothing."""
        return False

    def bytes_up(self, size: int, plain_bytes: int) -> int:
        """Returns the bytes of one client's message of `size` numbers.

        `plain_bytes` is what it would take without privacy.
        """
        return plain_bytes

    def state_bytes(self, size: int, steps: int) -> int:
        """Returns the most bytes that the state takes, over `steps` sums of `size` numbers."""
        return sum(array.nbytes for array in self.initial_state(1).values()) * size

    def prefix_sum_error(
        self, sampler: Sampler, noise_multiplier: float, steps: int
    ) -> float | None:
        """Returns the noise in one coordinate of the running sum, or None if it is not known.

        It is the root mean square over the steps, in clip norms.
        """
        return None

    def check(self, sampler: Sampler, noise_multiplier: float, steps: int) -> None:
        """Raises an `InputError` if the mechanism cannot serve this plan."""
        return

    def describe(self) -> dict[str, Any]:
        """Returns what a run stores, so that a resume and a report get the same mechanism."""
        return {"name": self.name}


def independent_noise_error(stddev: float, steps: int) -> float:
    """Returns `prefix_sum_error` for independent noise of this standard deviation in each step."""
    return stddev * math.sqrt((steps + 1) / 2)
