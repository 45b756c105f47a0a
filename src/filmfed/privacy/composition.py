"""What several runs on the same records cost together.

Later runs are chosen after earlier ones were seen. So they are composed by Rényi divergence, which
still holds then, under a cap that was fixed in advance (Feldman and Zrnic, 2021).
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import dp_accounting
import numpy as np
from dp_accounting.rdp.rdp_privacy_accountant import compute_epsilon

from filmfed.privacy.accounting import ORDERS, divergences_of
from filmfed.privacy.events import restored_event
from filmfed.privacy.settings import DEFAULT_DELTA


@dataclasses.dataclass(frozen=True)
class Cost:
    """What one run spends. The defaults describe a run without privacy.

    Attributes:
      epsilon: The ε of the run alone.
      delta: The δ of that ε.
      event: What was priced, in its stored form, or None if only ε and δ are known.
    """

    epsilon: float = math.inf
    delta: float = 0.0
    event: dict[str, Any] | None = None

    @functools.cached_property
    def divergences(self) -> Sequence[float] | None:
        """The run's Rényi divergence at each of `accounting.ORDERS`, or None if it is unknown."""
        return divergences_of(restored_event(self.event)) if self.event else None

    def covered_precision(self) -> float:
        """Returns 1/z² for the Gaussian mechanism of least noise z that costs no more than this."""
        with np.errstate(divide="ignore"):  # The search meets a δ of 0 on its way.
            precision = float(dp_accounting.get_sigma_gaussian(self.epsilon, self.delta)) ** -2
        if self.divergences is None:
            return precision
        return min(precision, float(np.min(2 * np.divide(self.divergences, ORDERS))))


def composed(costs: Sequence[Cost], delta: float | None = None) -> tuple[float, float]:
    """Returns the ε and δ of all the runs together.

    Args:
      costs: Those without divergences add their own ε and δ to the total of the others.
      delta: The δ of that total. Default: the smallest among the runs, and at most 1e-5.
    """
    if len(costs) == 1 and delta in (None, costs[0].delta):
        return costs[0].epsilon, costs[0].delta or DEFAULT_DELTA
    delta = delta or min(DEFAULT_DELTA, *(cost.delta or DEFAULT_DELTA for cost in costs))
    curves = [cost.divergences for cost in costs if cost.divergences is not None]
    others = [cost for cost in costs if cost.divergences is None]
    epsilon = float(compute_epsilon(ORDERS, np.sum(curves, 0), delta)[0]) if curves else 0.0
    return (
        epsilon + sum(cost.epsilon for cost in others),
        delta + sum(cost.delta for cost in others),
    )
