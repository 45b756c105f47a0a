"""Finds the noise for an ε, or the ε of a noise, before any training."""

from filmfed.privacy.budget_config import BudgetConfig
from filmfed.privacy.guarantee import Guarantee


def compute_budget(config: BudgetConfig) -> Guarantee | None:
    """Calibrates the noise to `config.epsilon`, or prices `config.noise_multiplier`.

    Args:
      config: The budget, the mechanism (by default gaussian), and either a population with its
        cohort or a sampling rate.

    Returns:
      The `privacy` object that such a run would state, or None for a mechanism without noise.
    """
    from filmfed.privacy import comparison  # SciPy is too slow to import for --help.

    if not config.is_private:
        return None
    return comparison.budget_plan(comparison.with_delta(config), config.mechanism_name).guarantee()
