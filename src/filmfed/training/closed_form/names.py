"""The refinement of a head that the classes' names gave, as far as the data and the noise allow."""

import dataclasses
import math

import numpy as np
from scipy import special

from filmfed.console import log
from filmfed.training.closed_form import calibration, statistics
from filmfed.training.closed_form.head import STEP_LENGTH, LinearHead, descended, from_data
from filmfed.training.closed_form.means import Noisy, PrivateMeans, Projection

# Slopes are in units of what one record shows along a random direction. All these constants
# were chosen on held-out users.
_SLOPE_CLIP = 4.0
_SLOPE_DOUBT = 3.0  # In standard deviations of its noise.
_SLOPE_FOR_FULL_STEPS = 3.0
_NAMES_KEPT_UNDER_FULL_STEPS = 0.65
_LEAST_TRUST_IN_NAMES = 0.3


def from_names(
    means: PrivateMeans, names: LinearHead, frequencies: np.ndarray, steps: int
) -> LinearHead:
    """Returns the refined head, after as many means as `from_data` takes for these `steps`.

    One mean shows how far to trust the names, and another how much a noised step still gains on
    them. The less it gains, the shorter the steps are.
    """
    base_rates = (special.logit if names.multi_label else np.log)(frequencies).astype(np.float32)

    def with_base_rates(head: LinearHead, weight: float) -> LinearHead:
        weight = 1 if head.multi_label else weight
        return dataclasses.replace(head, bias=head.bias + weight * base_rates)

    start = with_base_rates(names, 0)
    trust = calibration.calibrating_scale(means.of_rows(start.confidence_rows, calibration.CLIP))
    if trust < _LEAST_TRUST_IN_NAMES:
        log.info("The classes' names are misleading here, so the head does without them.")
        return from_data(means, names, frequencies, steps - 1)
    start = with_base_rates(names.times(trust), 0)
    descent = means.of_products(start.descent_factors, start.balance)
    pace = max(0.0, _slope(means, start, descent) / _SLOPE_FOR_FULL_STEPS)

    head = with_base_rates(names.times(trust * _NAMES_KEPT_UNDER_FULL_STEPS**pace), min(pace, 1))
    discriminant_norm = statistics.SEPARATION * math.sqrt(len(frequencies))
    step_length = pace * STEP_LENGTH * discriminant_norm / math.sqrt(steps - 1)
    velocity = step_length * statistics.unit(descent.mean)
    head = dataclasses.replace(head, kernel=head.kernel + velocity)
    return descended(means, head, velocity, step_length, steps - 2)


def _slope(means: PrivateMeans, head: LinearHead, descent: Noisy) -> float:
    """Returns a cautious estimate of how much new records would gain along a released gradient.

    Each record leaves its own part of that gradient out, which it would agree with in any case.
    """
    scale = math.sqrt(descent.mean.size) / max(float(np.linalg.norm(descent.mean)), 1e-12)
    others = Projection(scale * descent.mean, scale / descent.records)
    slope = means.of_projections(head.descent_factors, head.balance, others, _SLOPE_CLIP)
    return float(slope.mean[0]) - _SLOPE_DOUBT * slope.noise
