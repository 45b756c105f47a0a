"""A stored guarantee, priced again at a δ that is the same for every run."""

import dataclasses
import functools
import math

from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.samplers import SAMPLERS

DELTA = 1e-5


@dataclasses.dataclass(frozen=True)
class Restated:
    """ε at `DELTA` under each accountant, or NaN with the reason."""

    rdp: float = math.nan
    pld: float = math.nan
    why_blank: str = ""


@functools.cache
def restate(guarantee: Guarantee) -> Restated:
    if guarantee.tuning_charged:
        return Restated(why_blank="Its ε includes tuning, whose mechanism is not stored.")
    if guarantee.steps and guarantee.sampler not in SAMPLERS:
        return Restated(why_blank=f"The schedule of the {guarantee.sampler} sampler is not stored.")
    plan = Plan(
        unit=guarantee.unit,
        sampler=SAMPLERS[guarantee.sampler if guarantee.steps else "poisson"](
            1, guarantee.sampling_rate
        ),
        steps=guarantee.steps,
        noise_multiplier=guarantee.noise_multiplier,
        one_off=guarantee.one_off_noise_multipliers,
        delta=guarantee.delta,
        accountant=guarantee.accountant,
    )
    # Whatever else a run was charged for would show as a difference here.
    if not math.isclose(plan.epsilon(), guarantee.epsilon, rel_tol=1e-5):
        return Restated(why_blank="The stored steps and sums alone do not give its stated ε.")
    return Restated(
        rdp=dataclasses.replace(plan, delta=DELTA, accountant="rdp").epsilon(),
        pld=dataclasses.replace(plan, delta=DELTA, accountant="pld").epsilon(),
    )
