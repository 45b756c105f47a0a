"""Banded noise, amplified by sampling (Choquette-Choo et al., 2023; McKenna, 2024)."""

import dataclasses
import functools
import math
from typing import Self

import dp_accounting
import numpy as np
from scipy import optimize, signal

from filmfed.errors import InputError
from filmfed.privacy import accounting
from filmfed.privacy.mechanisms import toeplitz
from filmfed.privacy.mechanisms.built_in import BuiltInMechanism
from filmfed.privacy.mechanisms.gaussian import sampled_gaussians
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.samplers import GroupedPoissonSampler, Sampler

_CANDIDATE_BANDS = (1, 2, 4, 8, 16, 24, 32, 48, 64)
_CLEARLY_WORSE = 1.03  # The error has one minimum, but for ripples from rounding.
_MOST_BUFFERED_NUMBERS = 2**28  # Unless --bands is given.
_LARGEST_BUDGET = 1e4  # Beyond it, there is no noise to speak of.
_OVERFLOW_LOSS = 1e3


@dataclasses.dataclass(frozen=True)
class Banded(BuiltInMechanism):
    """Each step's noise cancels part of that of the last few steps.

    Records are split into as many groups as there are bands. A record's steps are then too far
    apart to share a row of the matrix, so each costs one sampled Gaussian.

    Attributes:
      coefficients: The first column of the Toeplitz matrix, of norm 1.
      seed: The seed of the public split into groups.
    """

    coefficients: tuple[float, ...]
    seed: int = 0

    name = "banded"

    @classmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism with the given number of bands, or else that of least error."""
        steps, chosen = deployment.steps, deployment.settings.bands
        toeplitz.check_length(steps)
        most = min(int(deployment.population // deployment.sample_size), steps)
        if chosen and chosen > most:
            raise InputError(
                f"--bands={chosen} needs as many steps, and a population of as many samples. "
                f"The most here is {most}."
            )
        epsilon = None if chosen else _budget_of(deployment)
        if not epsilon or not epsilon < _LARGEST_BUDGET:
            return cls(optimized_bands(chosen or 1, steps), deployment.seed)

        def error(mechanism: Banded) -> float:
            sampler = mechanism.sampler(deployment.population, deployment.sample_size)
            event_at = functools.partial(mechanism.event, sampler, steps=steps)
            noise = accounting.calibrate(event_at, epsilon, deployment.delta, deployment.accountant)
            return mechanism.prefix_sum_error(sampler, noise, steps)

        most = min(most, _CANDIDATE_BANDS[-1], 1 + _MOST_BUFFERED_NUMBERS // deployment.size)
        errors: dict[Self, float] = {}
        # Few bands come last, since their low rates are the slowest to price.
        for bands in sorted({min(bands, most) for bands in _CANDIDATE_BANDS}, reverse=True):
            candidate = cls(optimized_bands(bands, steps), deployment.seed)
            errors[candidate] = error(candidate)
            if errors[candidate] > _CLEARLY_WORSE * min(errors.values()):
                break
        return min(errors, key=errors.__getitem__)

    @property
    def bands(self) -> int:
        """The number of consecutive steps that share noise."""
        return len(self.coefficients)

    def sampler(self, population: int, size: float) -> Sampler:
        """Returns a sampler with one group of records for each band."""
        return GroupedPoissonSampler(population, size, self.seed, self.bands)

    def initial_state(self, size: int) -> NoiseState:
        """Returns zeros for the noise of the last steps, [bands - 1, size], newest first."""
        return {"past_noise": np.zeros((self.bands - 1, size))} if self.bands > 1 else {}

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds fresh noise, less a weighted sum of the last steps' noise."""
        column = np.array(self.coefficients)
        stddev = release.noise_multiplier * release.clip * np.linalg.norm(column)
        noise = stddev / column[0] * release.normal(len(total))
        if state:
            past = state["past_noise"]
            noise -= np.einsum("i,ij->j", column[1:] / column[0], past)
            state = {"past_noise": np.concatenate([noise[None], past[:-1]])}
        return total + noise, state

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns one sampled Gaussian for each step of a record's group."""
        return sampled_gaussians(sampler.rate, noise_multiplier, math.ceil(steps / self.bands))

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of the running sum, from the inverse of the matrix."""
        unit_error = toeplitz.rms_error(toeplitz.noise_weights(self.coefficients, steps))
        return noise_multiplier * math.hypot(*self.coefficients) * unit_error

    def describe(self) -> dict[str, object]:
        """Returns the fields, and the number of bands."""
        return super().describe() | {"bands": self.bands}


def _budget_of(deployment: Deployment) -> float | None:
    """Returns the ε to choose the bands for. Given noise is priced as if it had one band."""
    if not deployment.noise_multiplier:
        return deployment.epsilon
    rate = deployment.sample_size / deployment.population
    event = sampled_gaussians(rate, deployment.noise_multiplier, deployment.steps)
    return accounting.epsilon_of(event, deployment.delta, deployment.accountant)


def square_root_bands(bands: int) -> np.ndarray:
    """Returns the first `bands` coefficients of the square root of the prefix-sum matrix."""
    return np.cumprod([1.0, *(1 - 1 / (2 * np.arange(1, bands)))])


@functools.cache
def optimized_bands(bands: int, steps: int) -> tuple[float, ...]:
    """Returns the column, [bands] of norm 1, of least squared error in `steps` prefix sums."""
    shares = toeplitz.share_of_sums(steps)

    def loss_and_gradient(column: np.ndarray) -> tuple[float, np.ndarray]:
        weights = toeplitz.noise_weights(column, steps)
        error, norm = shares @ weights**2, column @ column
        if not error < 1e100:  # The recurrence is unstable here.
            return _OVERFLOW_LOSS, np.zeros(bands)
        twice_solved = signal.lfilter([1.0], column, weights)
        by_lag = np.correlate(np.pad(shares * weights, (0, bands - 1)), twice_solved)
        return math.log(error * norm), 2 * column / norm - 2 * by_lag / error

    with np.errstate(over="ignore", invalid="ignore"):
        start = square_root_bands(bands)
        column = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return tuple((column / np.linalg.norm(column)).tolist())
