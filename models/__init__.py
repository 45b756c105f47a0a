"""Backbones, their adaptations, the feature cache, metrics, and trained models."""

from typing import TYPE_CHECKING

from filmfed.exports import lazy
from filmfed.models.catalog import BackboneEntry, register_backbone
from filmfed.models.serving import (
    ExportConfig,
    PredictConfig,
    export,
    load_keras_model,
    predict,
)

if TYPE_CHECKING:
    from filmfed.models.keras_models import keras_backbone
    from filmfed.models.layers import Layers

__all__ = [
    "BackboneEntry",
    "ExportConfig",
    "Layers",
    "PredictConfig",
    "export",
    "keras_backbone",
    "load_keras_model",
    "predict",
    "register_backbone",
]
__getattr__ = lazy(__name__, keras_models=["keras_backbone"], layers=["Layers"])
