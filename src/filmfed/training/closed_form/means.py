"""What the closed-form head asks of an engine, and what it spends. Imports no heavy library."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

MOST_FEATURES = 4096
CALIBRATION_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
# Of the budget: the centre, the second moments, the class sums.
_PLAIN_SHARES = (0.1, 0.15, 0.75)
_REFINED_SHARES = (0.055, 0.055, 0.07)
_CALIBRATION_SHARE = 0.02

Rows = Callable[[np.ndarray, np.ndarray], np.ndarray]
Factors = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Balance = Callable[[np.ndarray], np.ndarray]


class Noisy(NamedTuple):
    """A released mean, and the deviation of the noise on each of its numbers."""

    mean: np.ndarray
    noise: float


class PrivateMeans(Protocol):
    """Means over records, which are users or examples. Each call spends the next of `shares`.

    A function gets features of norm 1 and rows of labels, and must treat each example alone.
    """

    def of_rows(self, rows: Rows, clip: float) -> Noisy:
        """A record is the mean of its examples' rows, clipped."""

    def of_products(self, factors: Factors, balance: Balance | None = None) -> Noisy:
        """A record is leftᵀ·right over its examples, at norm 1: the most that the clip allows.

        `balance` gets all of one record's labels, and gives weights for its right factor. A record
        of one example needs none.
        """


def shares(refinement_steps: int) -> tuple[float, ...]:
    """Of the head's budget, for each mean in the order of their release."""
    if not refinement_steps:
        return _PLAIN_SHARES
    each = (1 - sum(_REFINED_SHARES) - _CALIBRATION_SHARE) / refinement_steps
    return (*_REFINED_SHARES, *[each] * refinement_steps, _CALIBRATION_SHARE)
