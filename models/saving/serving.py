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
from filmfed.privacy.guarantee import Guarantee
from filmfed.settings import Settings, setting

if TYPE_CHECKING:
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
        None, "The folder of a finished fl-train, train or probe run, or its release."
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
class PredictConfig(TrainedRunSettings):
    """Data"""

    data_path: str | None = setting(
        None, "An image, a folder of images, or a data set, of which the test split is used."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(TrainedRunSettings):
    """Export"""

    export_path: str | None = setting(
        None, "A new .keras, .tflite or .onnx file, or else a new folder for a SavedModel."
    )


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A trained model's probabilities [examples, classes], and the name of each example.

    `guarantee` is the model's, or None if it was trained without privacy.
    """

    names: list[str]
    probabilities: np.ndarray
    class_names: tuple[str, ...]
    multi_label: bool
    guarantee: Guarantee | None

    def chosen(self) -> list[np.ndarray]:
        """Returns each example's likeliest class, or if multi-label all above 0.5, as indices."""
        if self.multi_label:
            return [np.flatnonzero(row > 0.5) for row in self.probabilities]
        return list(self.probabilities.argmax(1)[:, None])


def predict(config: PredictConfig) -> Predictions:
    """Returns a finished run's predictions for the images, or the test split, at `data_path`."""
    from scipy import special

    from filmfed.imagesets.dataset import Dataset, Images, Split, Vectors
    from filmfed.imagesets.lanczos import with_lanczos
    from filmfed.imagesets.loading import load_unlabelled

    if not config.data_path:
        raise InputError("Give --data_path: an image, a folder of images or a data set.")
    model = config.load()
    source, rows = load_unlabelled(config.data_path, "test", pixel_max=model.pixel_max)
    split = Split(source, rows, np.zeros(len(rows)))

    from filmfed.devices.feeds.inputs import ImageInputs, Inputs, VectorInputs
    from filmfed.devices.placement import Placement
    from filmfed.models.prediction import Predictor

    classifier = model.classifier
    inputs: Inputs
    if classifier.extractor and isinstance(source, Images):
        if model.lanczos_size:
            split = with_lanczos(Dataset(split, ()), model.lanczos_size).train
        assert isinstance(split.source, Images)
        inputs = ImageInputs(split, split.source, classifier.extractor.image_size, augment=False)
    elif (
        isinstance(source, Vectors)
        and not classifier.extractor
        and (source.width,) == classifier.feature_shape
    ):
        inputs = VectorInputs(split, source)
    else:
        wanted = "images" if classifier.extractor else f"vectors of {classifier.feature_shape[0]}"
        raise InputError(
            f"{config.run_dir} takes {wanted}, which {config.data_path} does not hold."
        )
    logits = Predictor(classifier, Placement.detect()).logits(model.weights, inputs)
    return Predictions(
        [source.name(int(row)) for row in rows],
        special.expit(logits) if classifier.multi_label else special.softmax(logits, axis=1),
        model.class_names,
        classifier.multi_label,
        model.guarantee,
    )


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

    The model takes float32 images with pixels from 0 to 255, and gives logits. LoRA's adapters are
    merged into their kernels. The class names and the privacy statement go inside.
    """
    if not config.export_path:
        raise InputError(
            "Give --export_path: a new .keras, .tflite or .onnx file, or a new folder."
        )
    target = Path(config.export_path).expanduser()
    suffix = _format_of(config.export_path)
    if target.exists():
        raise InputError(f"{target} exists already. Choose another --export_path, or delete it.")
    trained = config.load()
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
            written = Path(scratch) / f"model{suffix}"
            pkgutil.resolve_name(_WRITERS[suffix])(trained, written)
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
