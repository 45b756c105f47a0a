from .budget import compute_budget
from .budget_config import BudgetConfig
from .guarantee import Guarantee, statement
from .mechanisms.mechanism import Mechanism, NoiseState, Release
from .samplers import CyclicSampler, FixedSizeSampler, PoissonSampler, Sampler

__all__ = [
    "BudgetConfig",
    "CyclicSampler",
    "FixedSizeSampler",
    "Guarantee",
    "Mechanism",
    "NoiseState",
    "PoissonSampler",
    "Release",
    "Sampler",
    "compute_budget",
    "statement",
]
