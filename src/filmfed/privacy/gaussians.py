"""Sampled Gaussian mechanisms, and the ε of their composition by privacy loss distributions."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dp_accounting.pld import pld_pmf
from scipy import optimize, special

# Between grid points the loss is split pessimistically, which adds about 1/(6 · 40²) to its
# variance. Any grid is sound, so the limits on its size cost only tightness.
_POINTS_PER_DEVIATION = 40
_MOST_POINTS_OF_A_STEP = 2**16
_MOST_POINTS_TO_EPSILON = 2**18
_FINEST_INTERVAL, _COARSE_INTERVAL = 1e-9, 0.02
_LARGEST_LOSS = 500.0
_LARGEST_EPSILON = 1e6
_MOST_STEPS = 10**7
_TAIL_SHARE = 1e-5  # Of δ, spent on losses beyond the grid.
# Raising a Fourier transform to the power T multiplies its rounding by T, in either direction.
_ROUNDING_PER_STEP = 1e-14
_NEGLIGIBLE = 1e-100  # Far below that rounding. dp_accounting overflows on subnormal masses.


class Gaussians(NamedTuple):
    """A series of `steps` noised sums of sensitivity 1, each over a Poisson sample."""

    rate: float
    noise: float
    steps: int

    def variance(self) -> float:
        """Returns the Rényi divergence of order 2, about the variance of one step's loss."""
        exponent = self.noise**-2
        log_chi_squared = 2 * math.log(self.rate) + exponent + math.log(-math.expm1(-exponent))
        return float(np.logaddexp(0, log_chi_squared))

    def loss_at(self, deviations: float) -> float:
        """Returns the privacy loss of an output this many standard deviations above its mean.

        The mean is that of a sum which has the record in its sample.
        """
        unsampled = deviations / self.noise + 0.5 / self.noise**2
        if unsampled > _LARGEST_LOSS:
            return math.inf
        return unsampled if self.rate == 1 else math.log1p(self.rate * math.expm1(unsampled))

    def deltas(self, epsilons: np.ndarray, *, adding: bool) -> np.ndarray:
        """Returns one step's exact δ at each of `epsilons`, when a record is added or removed."""
        if self.rate == 1:
            return np.exp(_log_delta(epsilons, self.noise))
        losses = -epsilons if adding else epsilons
        with np.errstate(divide="ignore", invalid="ignore"):  # Each form is exact on its side.
            unsampled = np.where(
                losses > -1,
                np.log1p(np.expm1(losses) / self.rate),
                np.log((np.exp(losses) - (1 - self.rate)) / self.rate),
            )
        reached = np.isfinite(unsampled)  # Sampling bounds the loss on one side.
        unsampled = unsampled[reached]
        if adding:
            logs = epsilons[reached] + unsampled + _log_delta(-unsampled, self.noise)
        else:
            logs = _log_delta(unsampled, self.noise)
        deltas = np.maximum(0, -np.expm1(epsilons))
        deltas[reached] = np.minimum(1, self.rate * np.exp(logs))
        return deltas


def _log_delta(epsilons: np.ndarray, noise: float) -> np.ndarray:
    """Returns the exact log δ of one Gaussian mechanism at each ε (Balle and Wang, 2018)."""
    present = special.log_ndtr(0.5 / noise - epsilons * noise)
    absent = special.log_ndtr(-0.5 / noise - epsilons * noise)
    return np.asarray(present + np.log(-np.expm1(np.minimum(epsilons + absent - present, -1e-300))))


def epsilon_by_pld(parts: Sequence[Gaussians], delta: float, bound: float) -> float:
    """Returns the ε at `delta` of all the parts composed, by privacy loss distributions.

    `bound` is an ε that is known to hold. It is returned where floats cannot resolve a better one.
    """
    if not 0 < bound < _LARGEST_EPSILON:
        return bound
    if len(parts) == 1 and parts[0].rate == 1:
        return _exact_epsilon(parts[0].noise / math.sqrt(parts[0].steps), delta, bound)
    steps = sum(part.steps for part in parts)
    rounding = _ROUNDING_PER_STEP * (steps + 10)
    if steps > _MOST_STEPS or rounding > delta / 2:
        return bound
    delta = min(delta, 0.5) - rounding
    tail = _TAIL_SHARE * delta / steps
    reach = [part.loss_at(-special.ndtri(min(tail / part.rate, 0.01))) for part in parts]
    if max(reach) > _LARGEST_LOSS:
        return bound
    variances = [part.variance() * part.steps for part in parts]
    # dp_accounting sizes a composition well only if the step's grid spans its deviation.
    spans = [max(far, math.sqrt(each)) for far, each in zip(reach, variances, strict=True)]
    deviation = min(math.sqrt(sum(variances)), bound) / math.sqrt(steps)
    interval = max(
        min(deviation / _POINTS_PER_DEVIATION, _COARSE_INTERVAL),
        max(spans) / _MOST_POINTS_OF_A_STEP,
        math.floor(bound) / _MOST_POINTS_TO_EPSILON,
        _FINEST_INTERVAL,
    )

    def composed(part: Gaussians, far: float, span: float, adding: bool) -> pld_pmf.PLDPmf:
        near = far if adding or part.rate == 1 else min(far, -math.log1p(-part.rate))
        low, high = -math.ceil(near / interval), math.ceil(min(span, _LARGEST_LOSS) / interval)
        deltas = part.deltas(np.arange(low, high + 1) * interval, adding=adding)
        deltas[deltas < _NEGLIGIBLE] = 0
        step = pld_pmf.create_pmf_pessimistic_connect_dots_fixed_gap(interval, low, high, deltas)
        dense = step.to_dense_pmf()
        return dense.self_compose(part.steps, tail) if part.steps > 1 else dense

    def epsilon(adding: bool) -> float:
        each = (composed(*sized, adding) for sized in zip(parts, reach, spans, strict=True))
        return float(functools.reduce(pld_pmf.compose_pmfs, each).get_epsilon_for_delta(delta))

    with np.errstate(over="ignore"):  # An ε near 709 overflows to infinity, and `bound` stands.
        return min(bound, max(epsilon(adding=False), epsilon(adding=True), 0.0))


def _exact_epsilon(noise: float, delta: float, bound: float) -> float:
    def excess(epsilon: float) -> float:  # The margin is for rounding.
        return float(_log_delta(np.array(epsilon), noise)) - math.log(delta) + 1e-10 * (noise + 10)

    if excess(0) <= 0:
        return 0.0
    if excess(bound) >= 0:
        return bound
    return min(bound, float(optimize.brentq(excess, 0, bound, xtol=1e-18)) * (1 + 1e-9) + 1e-18)
