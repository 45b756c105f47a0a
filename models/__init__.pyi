from .adaptation import Adaptation
from .catalog import BackboneEntry, register_backbone
from .extractor import Extractor
from .ops.layers import Layers
from .saving.keras_models import keras_backbone
from .saving.serving import ExportConfig, PredictConfig, export, load_keras_model, predict
from .weights import Site

__all__ = [
    "Adaptation",
    "BackboneEntry",
    "ExportConfig",
    "Extractor",
    "Layers",
    "PredictConfig",
    "Site",
    "export",
    "keras_backbone",
    "load_keras_model",
    "predict",
    "register_backbone",
]
