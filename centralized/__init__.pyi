from .attacks.attack import attack
from .configs import AttackConfig, PretrainConfig, ProbeConfig, SweepConfig, TrainConfig
from .keras_loop.optimizer import DPOptimizer
from .pretraining.run import pretrain
from .tf_privacy_engine import tf_privacy
from .training import probe, sweep, train

__all__ = [
    "AttackConfig",
    "DPOptimizer",
    "PretrainConfig",
    "ProbeConfig",
    "SweepConfig",
    "TrainConfig",
    "attack",
    "pretrain",
    "probe",
    "sweep",
    "tf_privacy",
    "train",
]
