"""Gaussian noise whose tails have no end.

A sampler that turns a fixed number of bits into a value has a largest one. An output beyond it is
impossible without a record and possible with it, and its chance can exceed δ.
"""

import math

import numpy as np

TAIL = 5.0
_FINEST_UNIFORM = 2.0**-8


def standard_normal(rng: np.random.Generator, out: np.ndarray) -> None:
    """Fills `out` from NumPy's ziggurat, and draws the rare values beyond `TAIL` again."""
    rng.standard_normal(out=out)
    for index in np.flatnonzero((out > TAIL) | (out < -TAIL)):
        out[index] = math.copysign(beyond(TAIL, rng), out[index])


def beyond(bound: float, rng: np.random.Generator) -> float:
    """Returns a standard Gaussian value given that it exceeds `bound`, by inverse sampling."""
    from scipy import special  # It is too slow to import for --help.

    log_area = special.log_ndtr(-bound)
    # A uniform number that falls in the lowest cell is refined by another, without limit.
    while (uniform := rng.random()) < _FINEST_UNIFORM:
        log_area += math.log(_FINEST_UNIFORM)
    return float(-special.ndtri_exp(log_area + math.log(uniform)))
