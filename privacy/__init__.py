"""Samplers, accounting, the privacy statement and audit statistics."""

from filmfed.exports import lazy

__all__ = ["BudgetConfig", "Guarantee", "compute_budget", "statement"]
__getattr__ = lazy(
    __name__, budget=["BudgetConfig", "compute_budget"], guarantee=["Guarantee", "statement"]
)
