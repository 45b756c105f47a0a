"""A run or an export, opened for `predict`."""

import dataclasses
import json
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.gpus import usable_gpus
from filmfed.devices.placement import FEWEST_IMAGES_A_PASS, Placement
from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.models.prediction import Predictor
from filmfed.models.saving import keras_files
from filmfed.models.saving.formats import facts_of
from filmfed.models.saving.trained import TrainedModel

_BATCH_SIZE = 16
# A function from a float32 batch to logits, the shape of one input, and the metadata.
_Contents = tuple[Callable[[np.ndarray], Any], Any, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class OpenModel:
    """What `predict` needs of a model.

    Attributes:
      logits: Returns the logits [examples, classes] of a split.
      input_shape: That of one input: an image of the run's size, or features.
      facts: What `facts_of` gives. Earlier exports have only some of those entries.
    """

    logits: Callable[[Inputs], np.ndarray]
    input_shape: tuple[int, ...]
    facts: dict[str, Any]

    @classmethod
    def of_run(cls, trained: TrainedModel) -> Self:
        """Returns a run's model, which uses every device."""
        predictor = Predictor(trained.classifier, Placement.detect())
        shape = tuple(trained.classifier.batch_spec().inputs.shape[1:])
        return cls(
            lambda inputs: predictor.logits(trained.weights, inputs), shape, facts_of(trained)
        )

    @classmethod
    def of_export(cls, path: Path) -> Self:
        """Returns the model in a file or a folder that `export` wrote, in its format's runtime."""
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        usable_gpus()  # Before any weight goes to a device.
        try:
            call, shape, facts = (_saved_model if path.is_dir() else _FILES[path.suffix.lower()])(
                path
            )
            facts = _completed(facts, path)
        except InputError:
            raise
        except Exception as error:  # Each runtime has errors of its own.
            raise InputError(f"{path} is damaged, or `export` did not write it.") from error

        def logits(inputs: Inputs) -> np.ndarray:
            batches = np.split(np.arange(len(inputs)), range(_BATCH_SIZE, len(inputs), _BATCH_SIZE))
            batches[-1] = np.resize(batches[-1], max(len(batches[-1]), FEWEST_IMAGES_A_PASS))
            found = [call(inputs.read(each).astype(np.float32)) for each in batches]
            return np.concatenate(found)[: len(inputs)]

        size = facts.get("image_size")
        return cls(logits, (size, size, 3) if size else tuple(map(int, shape)), facts)


def _completed(facts: dict[str, Any], path: Path) -> dict[str, Any]:
    """Earlier exports give the task and the value of white only in their guarantee."""
    public = (facts.get("privacy") or {}).get("public_facts")
    if public:
        task = {"multi_label": public["task"] == "multi_label", "pixel_max": public["pixel_max"]}
        facts = task | facts
    if facts["class_names"] and "multi_label" not in facts:
        raise InputError(
            f"{path} does not say whether an image has one label or several. Export its run "
            "again, or give that run as --run_dir."
        )
    return facts


def _documented(read: Callable[[str], bytes]) -> dict[str, Any]:
    statement = read("privacy.txt").decode().strip()
    return json.loads(read("model.json")) | {"privacy_statement": statement}


def _saved_model(folder: Path) -> _Contents:
    facts = _documented(lambda name: (folder / name).read_bytes())
    model = tf.saved_model.load(str(folder))
    (spec,) = model.signatures["serving_default"].structured_input_signature[1].values()
    return model, spec.shape[1:], facts


def _keras(path: Path) -> _Contents:
    facts = keras_files.documents_of(path)
    model = keras_files.read_keras_file(path)
    return model, model.inputs[0].shape[1:], facts


def _tflite(path: Path) -> _Contents:
    with zipfile.ZipFile(path) as archive:
        facts = _documented(archive.read)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It recommends LiteRT, which would be one more package.
        runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    ((name, details),) = runner.get_input_details().items()
    return lambda batch: runner(**{name: batch})["logits"], details["shape"][1:], facts


def _onnx(path: Path) -> _Contents:
    onnxruntime = import_extra("onnxruntime", "onnx", "Predicting with an ONNX file")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    facts = {"privacy_statement": metadata.pop("privacy_statement")}
    facts |= {key: json.loads(value) for key, value in metadata.items()}
    (first,) = session.get_inputs()
    return lambda batch: session.run(["logits"], {first.name: batch})[0], first.shape[1:], facts


_FILES = {".keras": _keras, ".onnx": _onnx, ".tflite": _tflite}
