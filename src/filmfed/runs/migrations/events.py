"""Before format 3, a guarantee did not hold the event that was priced. This rebuilds it."""

import functools

from dp_accounting import DpEvent

from filmfed.privacy.events import restored_event
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.settings import stored_mechanism
from filmfed.privacy.plan import Plan
from filmfed.runs.migrations.format_1 import loosest_epsilon


class NoEvent(Exception):
    """The stored guarantee does not say enough. The message is a sentence on why."""


@functools.cache
def event_of(guarantee: Guarantee) -> DpEvent:
    """Returns the event of a guarantee of any format, or raises `NoEvent`."""
    if guarantee.event:
        return restored_event(guarantee.event)
    if guarantee.tuning_charged:
        raise NoEvent("Its ε includes tuning, whose mechanism is not stored.")
    try:
        plan = _plan_of(guarantee)
    except LookupError:
        raise NoEvent(
            f"Its mechanism, with a {guarantee.sampler} sampler, is not stored."
        ) from None
    # Whatever else a run was charged for would show as a difference here.
    stated, is_of_format_1 = guarantee.epsilon / (1 + 1e-5), not guarantee.secure_noise
    if stated > plan.epsilon() and not (is_of_format_1 and stated <= loosest_epsilon(plan)):
        raise NoEvent("The stored steps and sums alone do not give its stated ε.")
    return plan.event()


def _plan_of(guarantee: Guarantee) -> Plan:
    """Raises a `LookupError` for a user's own mechanism, and for the tree of format 1."""
    stored = guarantee.mechanism
    if not stored:
        sampling = guarantee.sampler if guarantee.steps else "poisson"
        if sampling not in ("poisson", "fixed"):
            raise LookupError(sampling)
        stored = Gaussian(sampling).describe()
        stored |= {"population": 1, "sample_size": guarantee.sampling_rate}
    return Plan(
        unit=guarantee.unit,
        mechanism=stored_mechanism(stored),
        population=stored["population"],
        sample_size=stored["sample_size"],
        steps=guarantee.steps,
        noise_multiplier=guarantee.noise_multiplier,
        full_batch_noise=guarantee.one_off_noise_multipliers,
        delta=guarantee.delta,
        accountant=guarantee.accountant,
    )
