"""The public configs, which load without TensorFlow."""

from filmfed.spec.configs.centralized import AttackConfig, SweepConfig, TrainConfig
from filmfed.spec.configs.pretraining import PretrainConfig
from filmfed.spec.configs.probe import ProbeConfig

__all__ = ["AttackConfig", "PretrainConfig", "ProbeConfig", "SweepConfig", "TrainConfig"]
