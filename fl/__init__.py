"""Federated fine-tuning under user-level differential privacy."""

from typing import TYPE_CHECKING

from filmfed.exports import lazy
from filmfed.fl.config import AuditConfig, FederatedConfig, FederatedSweepConfig
from filmfed.fl.cost import CostConfig, communication_cost, cost_table

if TYPE_CHECKING:
    from filmfed.fl.learning_process import build_learning_process
    from filmfed.fl.sweeping import sweep
    from filmfed.fl.tff_runtime import tff
    from filmfed.fl.training import audit, train

__all__ = [
    "AuditConfig",
    "CostConfig",
    "FederatedConfig",
    "FederatedSweepConfig",
    "audit",
    "build_learning_process",
    "communication_cost",
    "cost_table",
    "sweep",
    "tff",
    "train",
]
__getattr__ = lazy(
    __name__,
    learning_process=["build_learning_process"],
    sweeping=["sweep"],
    tff_runtime=["tff"],
    training=["audit", "train"],
)
