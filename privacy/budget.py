"""Noise for an ε, or ε for a noise, before any training."""

import dataclasses

from filmfed.errors import InputError
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.settings import PrivacySettings
from filmfed.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetConfig(PrivacySettings):
    """Mechanism"""

    sampling_rate: float = setting(1.0, "Chance of taking part in a step.", above=0, at_most=1)
    steps: int = setting(1, "Rounds or steps.", at_least=1)
    sampler: str = setting("poisson", "How samples are drawn.", choices=("poisson", "fixed"))
    unit: str = setting("user", "What is sampled and protected.", choices=("user", "example"))
    l2_norm_clip: float = setting(1.0, "Scales the noise. ε does not depend on it.", above=0)


def compute_budget(config: BudgetConfig) -> Guarantee | None:
    """None for a mechanism without noise."""
    from filmfed.privacy.plan import Plan  # SciPy is too slow to import for --help.
    from filmfed.privacy.samplers import SAMPLERS

    if not config.clips:
        return None
    if config.delta is None:
        raise InputError("Give --delta, such as 1e-5. It should be below one over the population.")
    plan = Plan(
        unit=config.unit,
        sampler=SAMPLERS[config.sampler](1, config.sampling_rate),
        steps=config.steps,
        noise_multiplier=config.noise_multiplier or 0.0,
        delta=config.delta,
        accountant=config.accountant,
    )
    return (plan.calibrated(config.epsilon) if config.epsilon else plan).guarantee()
