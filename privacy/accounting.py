"""Prices privacy events, and finds the noise that a budget needs."""

import functools
import logging
import math
from collections.abc import Callable

import dp_accounting
from dp_accounting import DpEvent

from filmfed.errors import InputError

_FINEST_INTERVAL = 1e-4
_MANY_STEPS = 1000
_LARGEST_PLD_EPSILON = 1e4
_NOISE_RANGE = (1e-2, 1e6)
_CALIBRATION_TOLERANCE = 2e-4

# RDP warns of each order that it cannot evaluate. Leaving one out can only raise ε.
logging.getLogger("absl").addFilter(lambda record: "_compute_log_a" not in record.getMessage())
logging.getLogger("absl").addFilter(lambda record: "Negative Renyi" not in record.getMessage())


@functools.lru_cache(256)
def epsilon_of(event: DpEvent, delta: float, accountant: str = "pld") -> float:
    """An upper bound on the event's ε at `delta`, under "pld" or "rdp"."""
    by_rdp = float(dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(delta))
    if accountant == "rdp" or not 0 < by_rdp < _LARGEST_PLD_EPSILON:
        return by_rdp
    # Rounding is pessimistic at any interval. Where each step loses much, a coarse one is as tight.
    coarsening = by_rdp * max(1, math.sqrt(_MANY_STEPS / _steps(event)))
    interval = _FINEST_INTERVAL * 2 ** max(0, math.floor(math.log2(coarsening)))
    pld = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    return min(by_rdp, max(0.0, float(pld.compose(event).get_epsilon(delta))))


def _steps(event: DpEvent) -> int:
    if isinstance(event, dp_accounting.ComposedDpEvent):
        return sum(map(_steps, event.events))
    if isinstance(event, dp_accounting.SelfComposedDpEvent):
        return int(event.count) * _steps(event.event)
    return 1


def calibrate(
    event_at: Callable[[float], DpEvent], epsilon: float, delta: float, accountant: str = "pld"
) -> float:
    """The noise multiplier whose ε is at most `epsilon`, and just under it."""

    def excess(log_noise: float) -> float:
        spent = epsilon_of(event_at(math.exp(log_noise)), delta, accountant)
        return math.log(min(max(spent, 1e-9), 1e9) / epsilon)

    lowest, highest = map(math.log, _NOISE_RANGE)
    weak, enough, stride = 0.0, 0.0, 0.5
    while excess(enough) > 0:
        if enough >= highest:
            raise InputError(
                f"No noise reaches ε = {epsilon:g} at δ = {delta:g} under the {accountant} "
                "accountant. Raise --epsilon or --delta."
            )
        weak, enough, stride = enough, enough + stride, 2 * stride
    while excess(weak) <= 0:
        if weak <= lowest:
            return math.exp(weak)
        weak, enough, stride = weak - stride, weak, 2 * stride
    while excess(enough) < -_CALIBRATION_TOLERANCE and enough - weak > 1e-7:
        # log ε is nearly linear in log noise. Aim inside the tolerance, so as to end there.
        share = (excess(weak) + _CALIBRATION_TOLERANCE / 2) / (excess(weak) - excess(enough))
        middle = weak + min(max(share, 0.01), 0.99) * (enough - weak)
        weak, enough = (middle, enough) if excess(middle) > 0 else (weak, middle)
    return math.exp(enough)
