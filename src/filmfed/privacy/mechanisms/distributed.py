"""The Skellam mechanism under secure aggregation (Agarwal, Kairouz and Liu, 2021).

Each client rotates its clipped update, scales it, rounds it at random, and adds its share of the
noise, modulo 2^bits. The server learns only the sum. The bound on a rounded vector's length is that
of Kairouz, Liu and Steinke (2021), and each client enforces it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import dp_accounting
import numpy as np
from scipy import linalg, stats

from filmfed.errors import InputError
from filmfed.keys import generator
from filmfed.privacy.mechanisms.cyclic import CyclicMechanism, as_cyclic
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release, independent_noise_error
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.samplers import Sampler

if TYPE_CHECKING:
    from filmfed.backend import tf

_DEFAULT_BITS = 16
_ABANDONED_SHARE = 1e-3
_DEVIATIONS_IN_RANGE = 4
_ROTATION_ROUNDING = 1.003  # In TensorFloat-32, each of its products may lengthen a vector.
_ROUNDING_DEVIATIONS = 6  # Random rounding exceeds its bound with a chance below exp(-6²/2).
_HADAMARD_BLOCK = 64
_KEY_BYTES = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistributedSkellam(CyclicMechanism):
    """Skellam noise from each client. The multiplier is that of `min_honest_clients` together.

    A sum of Skellam variables is Skellam, and the modulus commutes with the sum. So one draw and
    one reduction at the server simulate those of all clients exactly.

    Attributes:
      size: The length of an update.
      bits: The bits of each number that a client sends.
      cohort_size: The clients whose sum must fit within the modulus.
      min_honest_clients: The number of clients whose noise ε counts on.
      corrupt_clients: The number of clients in a round who may tell the server their noise.
    """

    size: int
    bits: int
    cohort_size: int
    min_honest_clients: int
    corrupt_clients: int = 0

    name = "distributed"
    noises_at_clients = True

    @classmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism for this cohort, or refuses one with too few honest clients."""
        settings, cohort = deployment.settings, int(deployment.sample_size)
        answering = int(stats.binom.ppf(_ABANDONED_SHARE, cohort, 1 - settings.client_dropout))
        honest = settings.min_honest_clients or max(1, answering - settings.corrupt_clients)
        if honest + settings.corrupt_clients > cohort:
            raise InputError(
                f"A round of {cohort} clients cannot hold {honest} honest and "
                f"{settings.corrupt_clients} corrupt ones. Raise --clients_per_round, or lower "
                "--min_honest_clients or --corrupt_clients."
            )
        return cls(
            seed=deployment.seed,
            size=deployment.size,
            bits=settings.bits or _DEFAULT_BITS,
            cohort_size=cohort,
            min_honest_clients=honest,
            corrupt_clients=settings.corrupt_clients,
        )

    @property
    def padded_size(self) -> int:
        """The length of a message: `size`, rounded up to a power of two for the rotation."""
        return 1 << (self.size - 1).bit_length()

    @property
    def trust(self) -> str:
        """Who must be trusted, and what is only simulated, for the privacy statement."""
        return (
            f"The server is not trusted with any update. {self.min_honest_clients:,} clients of "
            "each round are trusted to add their noise, and secure aggregation to show the server "
            "only the sum. Its masking protocol is priced, not run. The Skellam noise is drawn in "
            "floating point, not by an exact sampler."
        )

    @property
    def trusted(self) -> str:
        """Who must be trusted, in a few words for a table."""
        return f"secure aggregation, {self.min_honest_clients:,} clients"

    def scale(self, noise_multiplier: float) -> float:
        """Returns the integers to a clip norm: as many as leave room for the sum and its noise."""
        cohort, size = self.cohort_size, self.padded_size
        noise_variance = noise_multiplier**2 * cohort / self.min_honest_clients
        # One coordinate of the sum has a variance of about scale² · spread + rounding.
        spread = cohort**2 / size + noise_variance
        rounding = (cohort + noise_variance * size) / 4
        room = (2 ** (self.bits - 1) / _DEVIATIONS_IN_RANGE) ** 2
        return math.sqrt(max(1.0, (room - rounding) / spread))

    def l2_sensitivity(self, noise_multiplier: float) -> float:
        """Returns the bound on the L2 norm of a scaled and rounded vector."""
        length, size = _ROTATION_ROUNDING * self.scale(noise_multiplier), self.padded_size
        margin = _ROUNDING_DEVIATIONS * (length + math.sqrt(size) / 2)
        return math.sqrt(length**2 + size / 4 + margin)

    def at_client(
        self, clipped: "tf.Tensor", key: "tf.Tensor", clip: "tf.Tensor", noise_multiplier: float
    ) -> "tf.Tensor":
        """Returns the vector scaled, rotated and rounded to integers, [padded_size]."""
        from filmfed.backend import tf

        scaled = clipped * (self._signs * (self.scale(noise_multiplier) / clip))
        rotated = _hadamard(tf.pad(scaled, [[0, self.padded_size - self.size]]), tf.reshape)
        rounded = tf.floor(rotated + tf.random.stateless_uniform([self.padded_size], key))
        # Rounding toward zero is biased, but it cannot lengthen the vector.
        fits = tf.norm(tf.cast(rounded, tf.float64)) <= self.l2_sensitivity(noise_multiplier)
        return tf.where(fits, rounded, tf.sign(rotated) * tf.floor(tf.abs(rotated)))

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds the clients' noise modulo 2^bits, and undoes the rotation and the scale."""
        if self.abandons(release.clients):
            return np.zeros(self.size), state
        multiplier, rng = release.noise_multiplier, release.generator()
        stddev = multiplier * self.l2_sensitivity(multiplier)
        variance_each = stddev**2 / self.min_honest_clients
        plus, minus = rng.poisson(release.clients * variance_each / 2, (2, self.padded_size))
        half = 2 ** (self.bits - 1)
        wrapped = (total.astype(np.int64) + plus - minus + half) % (2 * half) - half
        unrotated = _hadamard(wrapped.astype(np.float32), np.reshape)[: self.size] * self._signs
        return unrotated * (release.clip / self.scale(multiplier)), state

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns the paper's Rényi bound, which is linear in the order and needs whole orders."""
        l2 = self.l2_sensitivity(noise_multiplier)
        l1 = min(math.sqrt(self.padded_size) * l2, l2**2)
        variance = (noise_multiplier * l2) ** 2
        rounds = as_cyclic(sampler).max_participation(steps)
        slope = l2**2 / (2 * variance) + l2**2 / (2 * variance**2)
        offset = max(0.0, 6 * l1 - l2**2) / (4 * variance**2)
        return dp_accounting.ZCDpEvent(rho=rounds * slope, xi=rounds * offset)

    def abandons(self, clients: int) -> bool:
        """Returns whether too few honest clients have answered."""
        return clients - self.corrupt_clients < self.min_honest_clients

    def bytes_up(self, size: int, plain_bytes: int) -> int:
        """Returns the bytes of `padded_size` integers, without the keys of `masking_bytes`."""
        return math.ceil(self.padded_size * self.bits / 8)

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of the running sum, from a whole cohort's noise and rounding."""
        honest = (noise_multiplier * self.l2_sensitivity(noise_multiplier)) ** 2
        variance = sampler.size * (honest / self.min_honest_clients + 1 / 6)  # And the rounding's.
        return independent_noise_error(math.sqrt(variance) / self.scale(noise_multiplier), steps)

    def check(self, sampler: Sampler, noise_multiplier: float, steps: int) -> None:
        """Raises an `InputError` if there are so few bits that rounding drowns the updates."""
        if self.scale(noise_multiplier) < math.sqrt(self.padded_size) / 4:
            raise InputError(
                f"With --bits={self.bits}, rounding would drown the updates of {self.cohort_size} "
                "clients. Raise --bits, or lower the noise or the cohort."
            )

    @functools.cached_property
    def _signs(self) -> np.ndarray:
        return generator(self.seed, "rotation").choice(np.array([-1, 1], np.float32), self.size)


def masking_bytes(cohort_size: int) -> tuple[int, int]:
    """Returns the bytes that pairwise masking adds to one client's upload, and to its download.

    The protocol is that of Bonawitz et al. (2017). A client sends its two public keys, and two
    secret shares for each other client, and gets theirs. To unmask the sum, it then sends one share
    for every client.
    """
    others = cohort_size - 1
    return _KEY_BYTES * (2 + 2 * others + cohort_size), _KEY_BYTES * 4 * others


def _hadamard(vector: Any, reshape: Callable[..., Any]) -> Any:
    """Returns the orthonormal Walsh–Hadamard transform, which is its own inverse."""
    size, stride = vector.shape[0], 1
    while stride < size:
        block = min(_HADAMARD_BLOCK, size // stride)
        matrix = linalg.hadamard(block, np.float32)
        if stride == 1:
            vector = reshape(vector, [-1, block]) @ matrix
        else:
            vector = matrix @ reshape(vector, [-1, block, stride])
        stride *= block
    return reshape(vector, [size]) / math.sqrt(size)
