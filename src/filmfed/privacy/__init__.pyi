from .budget import BudgetConfig, compute_budget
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
