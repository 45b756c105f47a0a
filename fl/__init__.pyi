from .clients.rule import Broadcast, Client, ClientRule, MeanGradient, RuleSpecs
from .codecs.codec import Codec
from .configs import AuditConfig, FederatedConfig, FederatedSweepConfig
from .held_out import HeldOut
from .learning_process import build_learning_process
from .parts import Progress
from .planning.cost import CostConfig, communication_cost, cost_table
from .planning.dry_run import dry_run
from .sweeping import sweep
from .tff_bridge.context import tff
from .training import audit, train

__all__ = [
    "AuditConfig",
    "Broadcast",
    "Client",
    "ClientRule",
    "Codec",
    "CostConfig",
    "FederatedConfig",
    "FederatedSweepConfig",
    "HeldOut",
    "MeanGradient",
    "Progress",
    "RuleSpecs",
    "audit",
    "build_learning_process",
    "communication_cost",
    "cost_table",
    "dry_run",
    "sweep",
    "tff",
    "train",
]
