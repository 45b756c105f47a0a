"""Prices privacy events, and finds the noise that a budget needs."""

import functools
import logging
import math
from collections.abc import Callable

import dp_accounting
from dp_accounting import DpEvent

from filmfed.errors import InputError

_FINEST_INTERVAL = 1e-4
_LARGEST_PLD_EPSILON = 1e4
_NOISE_RANGE = (1e-2, 1e6)
_CALIBRATION_TOLERANCE = 2e-4

# RDP warns of each order that it cannot evaluate. Leaving one out can only raise ε.
logging.getLogger("absl").addFilter(lambda record: "_compute_log_a" not in record.getMessage())
logging.getLogger("absl").addFilter(lambda record: "Negative Renyi" not in record.getMessage())


def epsilon_of(event: DpEvent, delta: float, accountant: str = "pld") -> float:
    """An upper bound on the event's ε at `delta`, under "pld" or "rdp"."""
    by_rdp = float(dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(delta))
    if accountant == "rdp" or not 0 < by_rdp < _LARGEST_PLD_EPSILON:
        return by_rdp
    # Rounding is pessimistic at any interval. A coarser one keeps a large ε quick to compute.
    interval = _FINEST_INTERVAL * 2 ** max(0, math.floor(math.log2(by_rdp)))
    pld = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    return min(by_rdp, max(0.0, float(pld.compose(event).get_epsilon(delta))))


def calibrate(
    event_at: Callable[[float], DpEvent], epsilon: float, delta: float, accountant: str = "pld"
) -> float:
    """The noise multiplier whose ε is at most `epsilon`, and just under it."""

    @functools.cache
    def excess(log_noise: float) -> float:
        spent = epsilon_of(event_at(math.exp(log_noise)), delta, accountant)
        return math.log(min(max(spent, 1e-9), 1e9) / epsilon)

    start = 0.0
    if accountant == "pld" and epsilon >= 0.1:  # RDP is cheap, and lands close by.
        try:
            start = math.log(calibrate(event_at, epsilon, delta, "rdp"))
        except InputError:
            start = 0.0
    lowest, highest = map(math.log, _NOISE_RANGE)
    weak, enough, stride = start, start, 0.125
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
