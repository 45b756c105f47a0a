"""Format 1, which filmfed 1.0.0 wrote."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filmfed.privacy.plan import Plan

Stored = dict[str, Any]


def with_history(config: Stored) -> Stored:
    """That release wrote no history, and drops it from any folder that it opens."""
    history = {"first_release": True, "extended_from": {}, "given_data": None}
    return {**config, "history": history | config.get("history", {})}


def migrated_privacy(privacy: Stored, config: Stored | None) -> Stored:
    """A run that it began had its noise, which was not cryptographic, whoever finished the run."""
    began_it = config and config["history"]["first_release"]
    return {**privacy, "secure_noise": privacy.get("secure_noise", False) and not began_it}


def loosest_epsilon(plan: "Plan") -> float:
    """Returns at least the ε that it gave a plan. Its PLD had another grid, often coarser."""
    import dp_accounting

    by_rdp = dataclasses.replace(plan, accountant="rdp").epsilon()
    if plan.accountant == "rdp" or not 0 < by_rdp < 1e4:
        return by_rdp
    sampled = plan.steps if plan.sampler.rate < 1 else min(plan.steps, 1)
    coarsening = by_rdp * max(1, math.sqrt(1000 / (sampled + bool(plan.full_batch_noise))))
    interval = 1e-4 * 2 ** max(0, math.floor(math.log2(coarsening)))
    pld = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    return min(by_rdp, float(pld.compose(plan.event()).get_epsilon(plan.delta)))
