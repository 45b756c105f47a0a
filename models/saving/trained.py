"""A finished run's model: saving it, and loading it again."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.devices.gpus import usable_gpus
from filmfed.errors import InputError
from filmfed.models.adaptation import Adaptation
from filmfed.models.adaptations.all import All
from filmfed.models.adaptations.head import Head
from filmfed.models.backbones.backbone import load_extractor
from filmfed.models.catalog import AdaptationSettings, BackboneSettings, ModelSettings
from filmfed.models.classifier import Classifier, Model, Normalization
from filmfed.models.extractor import Extractor
from filmfed.models.own.traced import TracedModel
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.runs.checkpoints import load_arrays, save_arrays
from filmfed.runs.release import Release, backbone_path
from filmfed.runs.stored import WEIGHTS

_STATISTICS = ("offset", "scale")
HEAD_FIELDS = ("num_classes", "multi_label", "cnn", "hidden_units", "has_head")
_CONSTANT = "constant."


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """A loaded model. It reads images, unless it was trained on the user's own features.

    `pixel_max` is the run's --pixel_max, by which arrays are read for it. `lanczos_size` is its
    --lanczos_size: the side to which images are resized by Lanczos before the bilinear resizing.
    """

    classifier: Classifier
    weights: Weights
    class_names: tuple[str, ...]
    guarantee: Guarantee | None
    pixel_max: float | None = None
    lanczos_size: int | None = None


def save_trained(
    folder: Path,
    model: Model,
    *,
    extractor: Extractor | None,
    backbone: BackboneSettings | None,
    class_names: Sequence[str],
    pixel_max: float | None,
    lanczos_size: int | None,
) -> None:
    """Stores the trained weights, and which frozen ones go with them. It stores no path.

    Args:
      folder: The run's folder.
      model: What was trained.
      extractor: Its backbone, even if it read cached features. None for feature vectors.
      backbone: The flags that build that backbone. Without them, it is stored whole, as a graph.
      class_names: One for each logit.
      pixel_max: The value of white by which arrays are read for it.
      lanczos_size: The side to which its images were first resized by Lanczos, if they were.
    """
    classifier = model.classifier
    arrays = {name: np.asarray(value) for name, value in model.weights.items()}
    adaptation = classifier.adapted.adaptation
    traced, flags = None, None
    has_own_backbone = False
    if extractor and backbone:
        flags = backbone.recorded() | AdaptationSettings.of(adaptation).recorded()
        has_own_backbone = bool(flags.pop("restore_model_path"))
    elif extractor:
        traced = _traced(extractor, classifier, arrays)
        arrays = traced.frozen | arrays
    arrays |= {_CONSTANT + name: value for name, value in classifier.adapted.constants.items()}
    arrays |= {f"normalization.{name}": x for name, x in classifier.statistics().items()}
    notes = {
        "has_own_backbone": has_own_backbone,
        "backbone": flags,
        "backbone_weights": extractor.weights_fingerprint if extractor else None,
        "traced": traced.described if traced else None,
        "seed": classifier.seed,
        "classifier": {
            "adaptation": adaptation.name,
            **{name: getattr(classifier, name) for name in HEAD_FIELDS},
        },
        "feature_shape": classifier.feature_shape,
        "normalization": [classifier.normalization.kind, classifier.normalization.groups],
        "class_names": class_names,
        "pixel_max": pixel_max,
        "lanczos_size": lanczos_size,
    }
    save_arrays(folder / WEIGHTS, arrays, notes)


def _traced(extractor: Extractor, classifier: Classifier, weights: Weights) -> TracedModel:
    if isinstance(extractor, TracedModel):
        return extractor
    features = extractor.for_export(*classifier.adapted.split(weights))
    return TracedModel.of(features, extractor.image_size)


def stored_layer(folder: Path) -> tuple[int, int] | None:
    """Returns the stage and the grid of a finished run's features, if its backbone has stages."""
    flags = load_arrays(folder / WEIGHTS)[1]["backbone"] or {}
    return (flags["feature_block"], flags["feature_grid"]) if flags.get("feature_block") else None


def stored_model(folder: Path, classifier: Classifier) -> Model:
    """Returns a finished run's model, given its classifier without the features' statistics."""
    return _restored(classifier, *load_arrays(folder / WEIGHTS))


def _restored(classifier: Classifier, arrays: Weights, notes: Mapping[str, Any]) -> Model:
    kind, groups = notes["normalization"]
    statistics = {name: arrays.get(f"normalization.{name}") for name in _STATISTICS}
    classifier = dataclasses.replace(
        classifier, normalization=Normalization(kind, groups, **statistics)
    )
    return Model(classifier, {name: arrays[name] for name in classifier.initial_weights()})


def load_trained(run_dir: str | Path, restore_model_path: str | None = None) -> TrainedModel:
    """Returns the model of a run's release, from the run's folder or from the release's own.

    `restore_model_path` says where the backbone's weights are, if the folder does not.
    """
    folder = Path(run_dir).expanduser()
    release = Release.read(folder)
    usable_gpus()  # Before any weight goes to a device.
    weights, notes = release.weights, release.model
    extractor: Extractor | None = None
    adaptation: Adaptation = Head()
    if notes.get("traced"):
        extractor = traced = TracedModel(notes["traced"], weights)
        adaptation = All() if traced.trainable else Head()
    elif notes["backbone"]:
        path = restore_model_path or backbone_path(folder)
        if notes.get("has_own_backbone") and not path:
            raise InputError(
                f"{folder} was trained on a backbone of its publisher's own. Pass those weights as "
                "--restore_model_path."
            )
        settings = ModelSettings.from_recorded(notes["backbone"] | {"restore_model_path": path})
        extractor = load_extractor(settings, seed=notes["seed"])
        adaptation = settings.chosen_adaptation()
        if extractor.weights_fingerprint != notes["backbone_weights"]:
            raise InputError(
                f"The backbone's weights are not those that {folder} was trained on. "
                "Pass the right ones as --restore_model_path."
            )
    constants = {
        name.removeprefix(_CONSTANT): value
        for name, value in weights.items()
        if name.startswith(_CONSTANT)
    }
    classifier = Classifier(
        extractor=extractor,
        constants=None if notes.get("traced") else constants,
        feature_shape=tuple(notes["feature_shape"]),
        **notes["classifier"] | {"adaptation": adaptation},
    )
    return TrainedModel(
        *_restored(classifier, weights, notes),
        tuple(notes["class_names"]),
        release.full_guarantee,
        notes.get("pixel_max"),
        notes.get("lanczos_size"),
    )
