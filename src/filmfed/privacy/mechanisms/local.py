"""Local differential privacy: each client adds Gaussian noise to its own clipped update."""

import dataclasses
import math
from typing import Self

import dp_accounting
import numpy as np

from filmfed.privacy.mechanisms.cyclic import CyclicMechanism, as_cyclic
from filmfed.privacy.mechanisms.gaussian import gaussian
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release, independent_noise_error
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.samplers import Sampler

_DIAMETER = 2  # Any two clipped updates lie within this many clips of each other.


@dataclasses.dataclass(frozen=True)
class LocalGaussian(CyclicMechanism):
    """Gaussian noise at each client. Its sum is Gaussian, so one draw simulates it exactly."""

    name = "local"
    adjacency = "replace-one"
    trust = (
        "Nobody is trusted: each client adds its own noise, and the server may see every message "
        "and who sent it."
    )
    trusted = "nobody"
    noises_at_clients = True
    exposes_messages = True

    @classmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism, whose only field is the seed of the clients' order."""
        return cls(deployment.seed)

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds the noise of all the clients that answered."""
        stddev = _DIAMETER * release.noise_multiplier * release.clip
        return total + stddev * math.sqrt(release.clients) * release.normal(len(total)), state

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns the Gaussian mechanisms of one client's participations, composed."""
        participations = as_cyclic(sampler).max_participation(steps)
        return gaussian(noise_multiplier / math.sqrt(participations))

    def bytes_up(self, size: int, plain_bytes: int) -> int:
        """Returns the bytes of a dense float32 message, since noise undoes any compression."""
        return 4 * size

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of the running sum when every sampled client answers."""
        stddev = _DIAMETER * noise_multiplier * math.sqrt(sampler.size)
        return independent_noise_error(stddev, steps)
