"""Local differential privacy: each client adds Gaussian noise to its own clipped update."""

import dataclasses
import math
from typing import Self

import dp_accounting
import numpy as np

from filmfed.privacy.mechanisms.gaussian import gaussian
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release, independent_noise_error
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.mechanisms.turns import TakingTurns, turns_of
from filmfed.privacy.samplers import Sampler

_DIAMETER = 2  # Any two clipped updates lie within this many clips of each other.


@dataclasses.dataclass(frozen=True)
class LocalGaussian(TakingTurns):
    """The sum of the clients' noise is Gaussian, so one draw simulates all of theirs exactly."""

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
        return cls(deployment.seed)

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        each = _DIAMETER * release.noise_multiplier * release.clip
        return total + each * math.sqrt(release.clients) * release.normal(len(total)), state

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        return gaussian(noise_multiplier / math.sqrt(turns_of(sampler).max_participation(steps)))

    def bytes_up(self, size: int, plain_bytes: int) -> int:
        """Noise covers every coordinate, so a sparse or quantized message is so no longer."""
        return 4 * size

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        stddev = _DIAMETER * noise_multiplier * math.sqrt(sampler.size)
        return independent_noise_error(stddev, steps)
