"""Samplers, accounting, the privacy statement and audit statistics."""

from filmfed.privacy.budget import BudgetConfig, compute_budget
from filmfed.privacy.guarantee import Guarantee, statement

__all__ = ["BudgetConfig", "Guarantee", "compute_budget", "statement"]
