"""Buffered linear Toeplitz noise (Dvijotham et al., 2024; McMahan et al., 2024)."""

import dataclasses
import math

import dp_accounting
import numpy as np
from scipy import optimize, special

from filmfed.privacy.mechanisms import toeplitz
from filmfed.privacy.mechanisms.cyclic import CyclicMechanism, as_cyclic
from filmfed.privacy.mechanisms.gaussian import gaussian
from filmfed.privacy.mechanisms.mechanism import NoiseState, Release
from filmfed.privacy.mechanisms.settings import Deployment
from filmfed.privacy.samplers import CyclicSampler, Sampler

_LARGEST_LOGIT = 14.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BufferedToeplitz(CyclicMechanism):
    """Noise that is correlated over the whole run, in a few buffers that decay.

    The matrix's first column is 1, and then Σᵢ scalesᵢ · decaysᵢʲ for j = 0, 1, ….

    Attributes:
      decays: The factor by which each buffer decays in a round, between 0 and 1.
      scales: The weight of each buffer. They are positive, and add up to at most 1.
      planned_sensitivity: The sensitivity of the run as it was planned. The noise is this many
        clips times the multiplier, so that run is one Gaussian mechanism with that multiplier.
    """

    decays: tuple[float, ...]
    scales: tuple[float, ...]
    planned_sensitivity: float = 1.0

    name = "blt"

    @classmethod
    def planned_for(cls, deployment: Deployment) -> "BufferedToeplitz":
        """Returns the mechanism whose decays and scales minimize the error of the running sum."""
        steps, buffers = deployment.steps, deployment.settings.buffers
        toeplitz.check_length(steps)
        sampler = CyclicSampler(deployment.population, int(deployment.sample_size))

        def mechanism_at(logits: np.ndarray) -> "BufferedToeplitz":
            """Any logits give a column that is positive and does not increase."""
            decays = special.expit(logits[:buffers])
            scales = special.softmax([*logits[buffers:], 0])
            return cls(
                seed=deployment.seed,
                decays=tuple(decays.tolist()),
                scales=tuple(scales[:-1].tolist()),
            )

        def loss(logits: np.ndarray) -> float:
            candidate = mechanism_at(logits)
            return math.log(candidate.sensitivity(sampler, steps) * candidate.unit_error(steps))

        # Buffers start with memories spread from one round to the gap between participations.
        memories = np.linspace(math.log(sampler.min_separation + 1), 0, buffers + 1)[:-1] - 0.5
        start = np.concatenate([memories, -memories / 2 - 0.5])
        bounds = [(-_LARGEST_LOGIT, _LARGEST_LOGIT)] * len(start)
        found = optimize.minimize(loss, start, method="L-BFGS-B", jac="3-point", bounds=bounds)
        best = mechanism_at(found.x)
        return dataclasses.replace(best, planned_sensitivity=best.sensitivity(sampler, steps))

    def column(self, steps: int) -> np.ndarray:
        """Returns the first column of the matrix, [steps]."""
        powers = np.exp(np.outer(np.arange(steps - 1), np.log(self.decays)))
        return np.concatenate([[1.0], powers @ self.scales])

    def sensitivity(self, sampler: Sampler, steps: int) -> float:
        """Returns the L2 sensitivity of `steps` rounds under a cyclic sampler, in clip norms."""
        cyclic = as_cyclic(sampler)
        separation = cyclic.min_separation + 1
        participations = cyclic.max_participation(steps)
        return toeplitz.sensitivity(self.column(steps), steps, separation, participations)

    def unit_error(self, steps: int) -> float:
        """Returns the error of `steps` running sums, for fresh noise of standard deviation 1.

        The column is the power series of 1 + Σᵢ scalesᵢ · x / (1 − decaysᵢ · x).
        """
        denominator = np.poly(self.decays)
        numerator = denominator.copy()
        for index, scale in enumerate(self.scales):
            numerator[1:] += scale * np.poly(np.delete(self.decays, index))
        return toeplitz.rms_error(toeplitz.noise_weights(numerator, steps, denominator))

    def initial_state(self, size: int) -> NoiseState:
        """Returns buffers of zeros, [buffers, size]."""
        return {"buffers": np.zeros((len(self.decays), size))}

    def release(
        self, total: np.ndarray, release: Release, state: NoiseState
    ) -> tuple[np.ndarray, NoiseState]:
        """Adds fresh noise less a weighted sum of the buffers, which then take that noise in."""
        stddev = release.noise_multiplier * release.clip * self.planned_sensitivity
        buffers = state["buffers"]
        noise = stddev * release.normal(len(total)) - np.einsum("i,ij->j", self.scales, buffers)
        return total + noise, {"buffers": np.array(self.decays)[:, None] * buffers + noise}

    def event(self, sampler: Sampler, noise_multiplier: float, steps: int) -> dp_accounting.DpEvent:
        """Returns the one Gaussian mechanism that all `steps` rounds make together."""
        toeplitz.check_length(steps)
        stddev = noise_multiplier * self.planned_sensitivity
        return gaussian(stddev / self.sensitivity(sampler, steps))

    def prefix_sum_error(self, sampler: Sampler, noise_multiplier: float, steps: int) -> float:
        """Returns the error of the running sum, at the noise of the planned run."""
        return noise_multiplier * self.planned_sensitivity * self.unit_error(steps)
