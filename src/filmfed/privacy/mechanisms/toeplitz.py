"""Noise that is correlated by a lower-triangular Toeplitz matrix C, given by its first column.

Step t releases its sum plus (C⁻¹Z)ₜ, for independent Gaussian noise Z. That is post-processing
of Cx + Z, so its price is that of a Gaussian mechanism with the sensitivity of Cx.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import signal

from filmfed.errors import InputError

_MOST_STEPS = 10**6


def check_length(steps: int) -> None:
    """Raises an `InputError` if there are too many steps to plan correlated noise for."""
    if steps > _MOST_STEPS:
        raise InputError(
            f"Correlated noise is planned for up to {_MOST_STEPS:,} steps. "
            "Take fewer, or use --mechanism=gaussian."
        )


def noise_weights(
    coefficients: Sequence[float] | np.ndarray,
    steps: int,
    denominator: Sequence[float] | np.ndarray = (1.0,),
) -> np.ndarray:
    """Returns C⁻¹1, [steps]: entry j weighs, in a running sum, the noise from j steps before.

    The column of C is the power series of the polynomial `coefficients` over `denominator`.
    """
    return signal.lfilter(denominator, coefficients, np.ones(steps))


def share_of_sums(steps: int) -> np.ndarray:
    """Returns [steps]: entry j is the share of running sums with noise from j steps before."""
    return np.arange(steps, 0, -1) / steps


def rms_error(weights: np.ndarray) -> float:
    """Returns the root mean square error of the running sums, for these `noise_weights`."""
    return math.sqrt(share_of_sums(len(weights)) @ weights**2)


def sensitivity(
    coefficients: Sequence[float] | np.ndarray, steps: int, separation: int, participations: int
) -> float:
    """Returns the L2 sensitivity of Cx over `steps` steps, for records of norm 1.

    A record takes part at most `participations` times, in steps whose numbers differ by
    `separation` or more. The earliest and densest schedule is the worst (Kalinin and Lampert,
    2024), provided that the coefficients are non-negative and do not increase, or that its columns
    do not overlap.
    """
    column = np.asarray(coefficients)[:steps]
    if len(column) > separation and (column.min() < 0 or np.diff(column).max() > 1e-12):
        raise ValueError("Overlapping columns must be non-negative, and must not increase.")
    periods = -(-steps // separation)
    by_period = np.pad(column, (0, periods * separation - len(column))).reshape(periods, -1)
    summed = by_period.cumsum(0)
    summed[participations:] -= summed[:-participations].copy()
    return float(np.linalg.norm(summed.ravel()[:steps]))
