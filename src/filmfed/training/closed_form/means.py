"""What the closed-form head asks of an engine. Imports no heavy library."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from filmfed.devices.feeds.inputs import Inputs

CALIBRATION_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)

Rows = Callable[[np.ndarray, np.ndarray], np.ndarray]
Factors = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Vote = Callable[[np.ndarray, np.ndarray], np.ndarray]
Balance = Callable[[np.ndarray], np.ndarray]


class Noisy(NamedTuple):
    """A released mean, the standard deviation of the noise on each number, and its denominator."""

    mean: np.ndarray
    noise: float
    records: int = 1


class Projection(NamedTuple):
    """An affine function from a record's product to one number."""

    direction: np.ndarray
    offset: float


class PrivateMeans(Protocol):
    """Means over records, which are users or examples. Each spends the budget's next share.

    The functions that it is given get features of norm 1, [examples, features], and labels,
    [examples, classes]. Except for a vote, they must treat each example alone.
    """

    def of_votes(self, vote: Vote, features: "Inputs") -> Noisy:
        """Returns the mean vote, where a voter is a user or a group of examples.

        `vote` gets all of one voter's `features` and labels, and gives a vector of norm 1 at most.
        """

    def of_rows(self, rows: Rows, clip: float) -> Noisy:
        """Returns the mean record, where a record is its examples' mean row, clipped to `clip`."""

    def of_products(self, factors: Factors, balance: Balance | None = None) -> Noisy:
        """Returns the mean record, where a record is leftᵀ·right over its examples, at norm 1.

        `factors` gives left and right, each with a row for each example. `balance` gets all of one
        record's labels, and gives weights for its right factor. A record of one example needs none.
        """

    def of_projections(
        self, factors: Factors, balance: Balance | None, project: Projection, clip: float
    ) -> Noisy:
        """Returns the mean, [1], of one number a record, which is clipped to `clip`.

        That number is the inner product of its record in `of_products` with `project.direction`,
        less `project.offset`.
        """
