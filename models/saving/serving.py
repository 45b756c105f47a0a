"""Using a finished run: predictions, and export."""

import dataclasses
import errno
import os
import pkgutil
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.errors import InputError, suggestion
from filmfed.imagesets.settings import DataSettings
from filmfed.models.catalog import BackboneSettings, PromptSettings, reads_text
from filmfed.models.text_head import are_telling
from filmfed.privacy.guarantee import Guarantee
from filmfed.runs.migrations import migrated_result
from filmfed.settings import Settings, setting

if TYPE_CHECKING:
    from filmfed.models.saving.opening import OpenModel
    from filmfed.models.saving.trained import TrainedModel

_FOLDER = ""
_WRITERS = {
    ".keras": "filmfed.models.saving.formats:write_keras",
    ".onnx": "filmfed.models.saving.formats:write_onnx",
    ".tflite": "filmfed.models.saving.formats:write_tflite",
    _FOLDER: "filmfed.models.saving.formats:write_saved_model",
}
# Folders have dots in their names too, as in "model.v1" and "epsilon=0.5".
_LIKE_A_FORMAT = re.compile(r"\.(?!(v\d|tf|model|savedmodel)$)[a-z]+\d?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedRunSettings(Settings):
    """Model"""

    run_dir: str | None = setting(
        None,
        "The folder of a finished fl-train, train or probe run, or its release. predict also "
        "takes an export.",
    )
    restore_model_path: str | None = setting(
        None, "The backbone's weights, if they have moved or are not published ones."
    )

    def load(self) -> "TrainedModel":
        """Returns the trained model of the run at `run_dir`."""
        if not self.run_dir:
            raise InputError("Give --run_dir, the folder of a finished run.")
        from filmfed.models.saving.trained import load_trained

        return load_trained(self.run_dir, self.restore_model_path)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictConfig(PromptSettings, TrainedRunSettings):
    """Data"""

    data_path: str | None = setting(
        None, "An image, a folder of images, or a data set, of which the test split is used."
    )
    classes: str | None = setting(
        None, "In place of --run_dir, the names to choose among, as one line of CSV."
    )
    model_type: str = setting("siglip_base", "With --classes, the model that reads their names.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(TrainedRunSettings):
    """Export"""

    export_path: str | None = setting(
        None, "A new .keras, .tflite or .onnx file, or else a new folder for a SavedModel."
    )
    quantize: bool = setting(
        False, "Give a .tflite file 8-bit weights, for a quarter of the size. It uses no data."
    )


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A trained model's probabilities [examples, classes], and the name of each example.

    `privacy_statement` is the model's guarantee in words. `guarantee` is None if the model was
    trained without privacy, or is an earlier `.keras` export, which holds only the words.
    """

    names: list[str]
    probabilities: np.ndarray
    class_names: tuple[str, ...]
    multi_label: bool
    guarantee: Guarantee | None
    privacy_statement: str

    def chosen(self) -> list[np.ndarray]:
        """Returns each example's likeliest class, or if multi-label all above 0.5, as indices."""
        if self.multi_label:
            return [np.flatnonzero(row > 0.5) for row in self.probabilities]
        return list(self.probabilities.argmax(1)[:, None])


def predict(config: PredictConfig) -> Predictions:
    """Returns the predictions for the images, or the test split, at `data_path`.

    They are those of a run or an export, or else come from the names of `classes` alone.
    """
    from scipy import special

    from filmfed.imagesets.dataset import Dataset, Images, Split, Vectors
    from filmfed.imagesets.lanczos import with_lanczos
    from filmfed.imagesets.loading import load_unlabelled

    if not config.data_path:
        raise InputError("Give --data_path: an image, a folder of images or a data set.")
    model = _opened(config)
    facts, shape = model.facts, model.input_shape
    source, rows = load_unlabelled(config.data_path, "test", pixel_max=facts.get("pixel_max"))
    split = Split(source, rows, np.zeros(len(rows)))
    if facts.get("lanczos_size") and isinstance(source, Images):
        split = with_lanczos(Dataset(split, ()), facts["lanczos_size"]).train

    from filmfed.devices.feeds.inputs import ImageInputs, VectorInputs

    takes_images = len(shape) == 3
    if takes_images and isinstance(split.source, Images):
        logits = model.logits(ImageInputs(split, split.source, shape[0], augment=False))
    elif isinstance(source, Vectors) and (source.width,) == shape:
        logits = model.logits(VectorInputs(split, source))
    else:
        wanted = "images" if takes_images else f"vectors of {shape[0]}"
        named = config.run_dir or config.model_type
        raise InputError(f"{named} takes {wanted}, which {config.data_path} does not hold.")
    privacy = migrated_result(facts, None).get("privacy")
    return Predictions(
        [source.name(int(row)) for row in rows],
        special.expit(logits) if facts["multi_label"] else special.softmax(logits, axis=1),
        tuple(facts["class_names"]),
        facts["multi_label"],
        Guarantee.from_dict(privacy) if privacy else None,
        facts["privacy_statement"],
    )


def _opened(config: PredictConfig) -> "OpenModel":
    if config.classes:
        return _from_names(config)
    path = Path(config.run_dir or "").expanduser()
    is_file = path.suffix.lower() in _WRITERS.keys() - {_FOLDER} and not path.is_dir()
    is_export = config.run_dir and (is_file or (path / "saved_model.pb").is_file())
    if is_export and config.restore_model_path:
        raise InputError(f"{path} holds its backbone's weights. Leave out --restore_model_path.")
    trained = None if is_export else config.load()

    from filmfed.models.saving.opening import OpenModel

    return OpenModel.of_run(trained) if trained else OpenModel.of_export(path)


def _from_names(config: PredictConfig) -> "OpenModel":
    names = DataSettings(classes=config.classes).listed("classes")
    if config.run_dir:
        raise InputError("A run has its own classes. Give --run_dir or --classes, not both.")
    if not reads_text(config.model_type):
        raise InputError(f"{config.model_type} cannot read names. Use --model_type=siglip_base.")
    if len(names) < 2 or not are_telling(names):
        raise InputError("--classes needs two or more names in words, as in --classes=cat,dog.")

    from filmfed.models.saving.opening import OpenModel

    path = config.restore_model_path
    backbone = BackboneSettings(model_type=config.model_type, restore_model_path=path)
    return OpenModel.of_names(backbone, names, config.prompt)


def load_keras_model(run_dir: str | Path, restore_model_path: str | None = None) -> Any:
    """Returns a finished run, or a `.keras` file from `export`, as a Keras model of logits.

    `restore_model_path` says where the backbone's weights are, if the run's folder does not.
    """
    from filmfed.models.saving import keras_files, keras_models

    if str(run_dir).lower().endswith(".keras"):
        return keras_files.read_keras_file(Path(run_dir).expanduser())
    settings = TrainedRunSettings(run_dir=str(run_dir), restore_model_path=restore_model_path)
    return keras_models.classifier_model(settings.load())


def export(config: ExportConfig) -> Path:
    """Writes a finished run's model in the form that the path's suffix names, and returns the path.

    The model takes RGB images of any size with pixels from 0 to 255, resizes them as training did,
    and gives logits. LoRA's adapters are merged into their kernels. The class names and the privacy
    statement go inside.
    """
    if not config.export_path:
        raise InputError(
            "Give --export_path: a new .keras, .tflite or .onnx file, or a new folder."
        )
    target = Path(config.export_path).expanduser()
    suffix = _format_of(config.export_path)
    if config.quantize and suffix != ".tflite":
        raise InputError("--quantize is only for TFLite. Name a .tflite file as --export_path.")
    options = {"quantize": True} if config.quantize else {}
    if target.exists():
        raise InputError(f"{target} exists already. Choose another --export_path, or delete it.")
    trained = config.load()
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
            written = Path(scratch) / f"model{suffix}"
            pkgutil.resolve_name(_WRITERS[suffix])(trained, written, **options)
            written.rename(target)
    except Exception as error:  # TensorFlow and HDF5 report a full disk in errors of their own.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in f"{error} {error.__context__}":
                raise OSError(code, os.strerror(code), str(target)) from None
        raise
    return target


def _format_of(path: str) -> str:
    """Returns the key of `_WRITERS` that a path's suffix names."""
    suffix = Path(path).suffix.lower()
    if suffix in _WRITERS:
        return suffix
    if _LIKE_A_FORMAT.fullmatch(suffix) and not path.endswith("/"):
        raise InputError(
            f"export does not write {suffix} files. Name a .keras, .tflite or .onnx file, or a "
            "folder for a SavedModel, with a / at its end." + suggestion(suffix, _WRITERS)
        )
    return _FOLDER
