"""Example-level privacy: few-shot training, probes, pretraining and membership inference."""

from typing import TYPE_CHECKING

from filmfed.exports import lazy

if TYPE_CHECKING:
    from filmfed.centralized.attacking import attack
    from filmfed.centralized.config import AttackConfig, SweepConfig, TrainConfig
    from filmfed.centralized.keras_optimizer import DPOptimizer
    from filmfed.centralized.pretraining.config import PretrainConfig
    from filmfed.centralized.pretraining.run import pretrain
    from filmfed.centralized.probing.config import ProbeConfig
    from filmfed.centralized.probing.run import probe
    from filmfed.centralized.sweeping import sweep
    from filmfed.centralized.training import train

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
    "train",
]

__getattr__ = lazy(
    __name__,
    attacking=["attack"],
    config=["AttackConfig", "SweepConfig", "TrainConfig"],
    keras_optimizer=["DPOptimizer"],
    sweeping=["sweep"],
    training=["train"],
    **{
        "pretraining.config": ["PretrainConfig"],
        "pretraining.run": ["pretrain"],
        "probing.config": ["ProbeConfig"],
        "probing.run": ["probe"],
    },
)
