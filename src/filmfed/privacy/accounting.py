"""Prices privacy events, and finds the noise that a budget needs."""

import collections
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import dp_accounting
import numpy as np
from dp_accounting import DpEvent
from dp_accounting.dp_event import RepeatAndSelectDpEvent
from dp_accounting.rdp.rdp_privacy_accountant import DEFAULT_RDP_ORDERS, compute_epsilon
from scipy import optimize

from filmfed.errors import InputError
from filmfed.privacy.gaussians import Gaussians, epsilon_by_pld

ORDERS = tuple(DEFAULT_RDP_ORDERS)
_WHOLE_ORDERS = [order for order in ORDERS if order % 1 == 0]
_ROUGH_ORDERS = [2**power for power in range(1, 11)]
_NOISE_RANGE = (1e-2, 1e6)
_CALIBRATION_TOLERANCE = 2e-4
# Less noise and a higher rate can only raise ε, so what floats cannot price is priced at these.
_MOST_NOISE, _LEAST_RATE = 1e8, 1e-30
_LEAST_NOISE = 1e-100  # Below it, ε is stated as infinite.
# A sampled step's Rényi moment is a sum near 1, whose logarithm may round down, even below 0.
_MOMENT_ROUNDING = 1e-12
_LIBRARY_INTERVAL = 1e-3
_WRAPPERS = (
    dp_accounting.SelfComposedDpEvent,
    dp_accounting.PoissonSampledDpEvent,
    RepeatAndSelectDpEvent,
)

# RDP warns of each order that it cannot evaluate. Leaving one out can only raise ε.
logging.getLogger("absl").addFilter(lambda record: "_compute_log_a" not in record.getMessage())


class _NotGaussian(Exception):
    """Raised for an event that holds more than Poisson-sampled Gaussians."""


def epsilon_of(event: DpEvent, delta: float, accountant: str = "pld") -> float:
    """Returns an upper bound on the event's ε at `delta`, by the "pld" or "rdp" accountant."""
    try:
        return _epsilon_of_gaussians(_hashable(event), delta, accountant)
    except _NotGaussian:
        return float(_library_accountant(accountant).compose(event).get_epsilon(delta))


def divergences_of(event: DpEvent) -> tuple[float, ...] | None:
    """Returns upper bounds on the Rényi divergence at each of `ORDERS`, if RDP can price it."""
    try:
        return _divergences_of_gaussians(_hashable(event))
    except _NotGaussian:
        accountant = _library_accountant("rdp")
        if not accountant.supports(event):
            return None
        at_whole_orders = accountant.compose(event).rdp
        return tuple(at_whole_orders[np.searchsorted(_WHOLE_ORDERS, ORDERS)].tolist())


def accountant_for(event: DpEvent, wanted: str) -> str:
    """Returns `wanted`, "pld" or "rdp", unless only the other accountant can price the event."""
    for name in (wanted, "rdp", "pld"):
        if _library_accountant(name).supports(event):
            return name
    raise InputError(
        f"dp_accounting cannot price {event} for an added or removed record. Describe the "
        "mechanism by events that its PLD or RDP accountant supports."
    )


def _library_accountant(name: str) -> dp_accounting.PrivacyAccountant:
    """RDP keeps to whole orders, since bounds for discrete noise are proved only for those."""
    if name == "rdp":
        return dp_accounting.rdp.RdpAccountant(_WHOLE_ORDERS)
    return dp_accounting.pld.PLDAccountant(value_discretization_interval=_LIBRARY_INTERVAL)


def _hashable(event: DpEvent) -> DpEvent:
    if isinstance(event, dp_accounting.ComposedDpEvent):
        return dp_accounting.ComposedDpEvent(tuple(map(_hashable, event.events)))
    if isinstance(event, _WRAPPERS):
        return attrs.evolve(event, event=_hashable(event.event))
    if isinstance(event, dp_accounting.GaussianDpEvent):
        return event
    raise _NotGaussian


def _unwrapped(event: DpEvent) -> tuple[list[Gaussians], RepeatAndSelectDpEvent | None, int]:
    """Returns the event's Gaussians, and any search that repeats them, with how often it ran."""
    repeats, search = 1, event
    if isinstance(event, dp_accounting.SelfComposedDpEvent):
        repeats, search = event.count, event.event
    if isinstance(search, RepeatAndSelectDpEvent):
        return _parts(search.event), search, repeats
    return _parts(event), None, 1


@functools.lru_cache(256)
def _epsilon_of_gaussians(event: DpEvent, delta: float, accountant: str) -> float:
    parts, search, repeats = _unwrapped(event)
    if not parts or not repeats:
        return 0.0
    if min(part.noise for part in parts) < _LEAST_NOISE:
        return math.inf
    if search:  # Only RDP prices one.
        return float(compute_epsilon(ORDERS, _divergences_of_gaussians(event), delta)[0])
    if accountant == "pld":
        rough, _ = _best_order(parts, delta, _ROUGH_ORDERS)
        if (by_pld := epsilon_by_pld(parts, delta, rough)) < rough:
            return by_pld
    return _epsilon_by_rdp(parts, delta)


def _leaves(event: DpEvent, steps: int = 1, rate: float = 1.0) -> Iterator[Gaussians]:
    match event:
        case dp_accounting.ComposedDpEvent():
            for each in event.events:
                yield from _leaves(each, steps)
        case dp_accounting.SelfComposedDpEvent():
            yield from _leaves(event.event, steps * int(event.count))
        case dp_accounting.PoissonSampledDpEvent(event=dp_accounting.GaussianDpEvent()):
            yield from _leaves(event.event, steps, float(event.sampling_probability))
        case dp_accounting.GaussianDpEvent():
            yield Gaussians(rate, float(event.noise_multiplier), steps)
        case _:
            raise _NotGaussian


def _parts(event: DpEvent) -> list[Gaussians]:
    """Equal sampled steps are counted together, and all unsampled ones are one Gaussian."""
    sampled: collections.Counter[tuple[float, float]] = collections.Counter()
    precisions = []
    for rate, noise, steps in _leaves(event):
        if rate == 1 and steps:
            precisions.append(math.sqrt(steps) / noise if noise else math.inf)
        elif steps:
            sampled[max(rate, _LEAST_RATE), min(noise, _MOST_NOISE)] += steps
    parts = [Gaussians(rate, noise, steps) for (rate, noise), steps in sampled.items()]
    if precisions:
        parts.append(Gaussians(1.0, 1 / max(math.hypot(*precisions), 1 / _MOST_NOISE), 1))
    return parts


def _event(parts: Sequence[Gaussians]) -> DpEvent:
    return dp_accounting.ComposedDpEvent(
        [
            dp_accounting.SelfComposedDpEvent(
                dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise)),
                steps,
            )
            for rate, noise, steps in parts
        ]
    )


def _divergences(event: DpEvent, orders: Sequence[float], sampled_steps: int) -> np.ndarray:
    """Returns Rényi divergences, rounded up: dp_accounting would read a 0 as ε = 0."""
    computed = dp_accounting.rdp.RdpAccountant(orders).compose(event).rdp
    rounding = _MOMENT_ROUNDING * sampled_steps / np.minimum(np.array(orders) - 1, 1)
    return np.asarray(np.where(np.isnan(computed), np.inf, np.maximum(computed, 0)) + rounding)


def _sampled_steps(parts: Sequence[Gaussians]) -> int:
    return sum(part.steps for part in parts if part.rate < 1)


def _best_order(
    parts: Sequence[Gaussians], delta: float, orders: Sequence[float]
) -> tuple[float, float]:
    """Returns ε and the order that gives it. ε has one minimum, so the search ends at a rise."""
    best = math.inf, orders[0]
    for order in orders:
        if (epsilon := _epsilon_at(parts, delta, [order])) >= best[0]:
            break
        best = epsilon, order
    return best


def _epsilon_at(parts: Sequence[Gaussians], delta: float, orders: Sequence[float]) -> float:
    divergences = _divergences(_event(parts), orders, _sampled_steps(parts))
    return float(compute_epsilon(orders, divergences, delta)[0])


def _epsilon_by_rdp(parts: Sequence[Gaussians], delta: float) -> float:
    """Fractional orders are slow, so only those that could beat the best whole one are tried."""
    epsilon, whole = _best_order(parts, delta, _WHOLE_ORDERS)
    rivals = [
        order
        for order in ORDERS
        if 0 < abs(order - whole) < 1
        and math.log1p(-1 / order) - math.log(delta * order) / (order - 1) < epsilon
    ]
    return min(epsilon, _epsilon_at(parts, delta, rivals)) if rivals else epsilon


@functools.lru_cache(4096)
def _divergences_of_gaussians(event: DpEvent) -> tuple[float, ...]:
    parts, search, repeats = _unwrapped(event)
    event, steps = _event(parts), _sampled_steps(parts)
    if search:
        event = RepeatAndSelectDpEvent(event, search.mean, search.shape)
        # The bound holds a trial's divergence 2 + shape times. With a Poisson number of trials,
        # whose shape is infinite, the mean takes the shape's place.
        steps *= math.ceil(2 + (search.shape if math.isfinite(search.shape) else search.mean))
    return tuple((repeats * _divergences(event, ORDERS, steps)).tolist())


def calibrate(
    event_at: Callable[[float], DpEvent], epsilon: float, delta: float, accountant: str = "pld"
) -> float:
    """Returns a noise multiplier whose ε at `delta` is just under `epsilon`.

    `event_at` maps a noise multiplier to the event of the whole run. If even the least multiplier
    that is tried meets the budget, that one is returned.
    """

    def excess(log_noise: float) -> float:
        spent = epsilon_of(event_at(math.exp(log_noise)), delta, accountant)
        return math.log(min(max(spent / epsilon, 1e-9), 1e9))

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
    sufficient = [enough]

    def miss(log_noise: float) -> float:
        """Returns 0 within the tolerance, which ends the search. ε may also jump the target."""
        over = excess(log_noise)
        if over <= 0:
            sufficient.append(log_noise)
        return 0.0 if -_CALIBRATION_TOLERANCE <= over <= 0 else over + _CALIBRATION_TOLERANCE / 2

    optimize.brentq(miss, weak, enough, xtol=1e-5)
    return math.exp(min(sufficient))
