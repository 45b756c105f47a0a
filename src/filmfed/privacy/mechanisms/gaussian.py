"""Independent Gaussian noise on each sum, amplified by sampling (Abadi et al., 2016)."""

import dataclasses
import math
from typing import Self

import dp_accounting
import numpy as np

from filmfed.privacy.mechanisms.built_in import BuiltInMechanism
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release, independent_noise_error
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.samplers import FixedSizeSampler, PoissonSampler, Sampler


@dataclasses.dataclass(frozen=True)
class Gaussian(BuiltInMechanism):
    """The mechanism of DP-SGD and DP-FedAvg. `sampling` is "poisson" or "fixed"."""

    sampling: str = "poisson"

    name = "gaussian"
    allows_adaptive_clip = True

    @classmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism with the sampling that --sampler names."""
        return cls(deployment.settings.sampler)

    def sampler(self, population: int, size: float) -> Sampler:
        """Returns a Poisson sampler, or one of a fixed size."""
        kind = FixedSizeSampler if self.sampling == "fixed" else PoissonSampler
        return kind(population, size)

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds independent noise, whose standard deviation is the multiplier times the clip."""
        noised = release.normal(len(total))
        noised *= release.noise_multiplier * release.clip
        noised += total
        return noised, state

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns `steps` sampled Gaussian mechanisms."""
        # In a sample of fixed size an added record displaces another, which doubles the change.
        sensitivity = 2 if self.sampling == "fixed" else 1
        return sampled_gaussians(sampler.rate, noise_multiplier / sensitivity, steps)

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of a running sum of independent noise."""
        return independent_noise_error(noise_multiplier, steps)


def gaussian(noise_multiplier: float) -> dp_accounting.DpEvent:
    """Returns the event of one Gaussian mechanism, without sampling."""
    # dp_accounting silently drops components whose multiplier is not a Python float.
    return dp_accounting.GaussianDpEvent(float(noise_multiplier))


def sampled_gaussians(rate: float, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
    """Returns the event of `steps` Gaussian mechanisms, each on a Poisson sample at `rate`."""
    if rate == 1:  # Gaussians compose exactly, which saves a numerical convolution.
        return gaussian(noise_multiplier / math.sqrt(steps))
    step = dp_accounting.PoissonSampledDpEvent(float(rate), gaussian(noise_multiplier))
    return dp_accounting.SelfComposedDpEvent(step, int(steps))
