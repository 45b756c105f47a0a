"""The forms that `export` writes. Each holds the class names and the privacy statement."""

import dataclasses
import json
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.files import to_json
from filmfed.models.own.graphs import frozen_graph
from filmfed.models.saving import keras_files
from filmfed.models.saving.keras_models import classifier_model
from filmfed.models.saving.trained import TrainedModel
from filmfed.privacy.guarantee import statement

_ONNX_OPSET = 17


def write_keras(trained: TrainedModel, path: Path) -> None:
    """Writes a `.keras` file, whose `head` layer has `class_names` and `privacy_statement`."""
    keras_files.write_keras_file(classifier_model(trained), path)


def write_saved_model(trained: TrainedModel, folder: Path) -> None:
    """Writes a SavedModel to a folder, with `model.json` and `privacy.txt` in it."""
    keras_files.write_saved_model(classifier_model(trained), folder)
    for name, text in _documents(trained).items():
        (folder / name).write_text(text, "utf-8")


def write_tflite(trained: TrainedModel, path: Path) -> None:
    """Writes a TFLite file that is also a zip archive of its labels and its privacy statement."""
    function, spec = _inference(trained)
    module = tf.train.Checkpoint()  # A bare object whose attributes are saved.
    extractor = trained.classifier.extractor
    module.held = extractor.trackables() if extractor else []
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(spec)], module
    )
    path.write_bytes(_converted(converter.convert, "TFLite"))
    labels = "".join(" ".join(name.splitlines()) + "\n" for name in trained.class_names)
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in (_documents(trained) | {"labels.txt": labels}).items():
            archive.writestr(name, text)


def write_onnx(trained: TrainedModel, path: Path) -> None:
    """Writes an ONNX file, with the metadata `class_names`, `privacy` and `privacy_statement`."""
    tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
    onnx = import_extra("onnx", "onnx", "Exporting to ONNX")
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    function, spec = _inference(trained)
    graph, inputs, outputs = frozen_graph(function.get_concrete_function(spec))

    def convert() -> Any:
        model, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=inputs,
            output_names=outputs,
            opset=_ONNX_OPSET,
            tensors_to_rename={inputs[0]: spec.name, outputs[0]: "logits"},
            custom_op_handlers={"Erfc": (_erfc_by_erf, [])},
        )
        onnx.checker.check_model(model)  # The converter passes on operations that it does not know.
        return model

    model = _converted(convert, "ONNX")
    metadata = {key: json.dumps(value) for key, value in json.loads(_facts(trained)).items()}
    onnx.helper.set_model_props(
        model, metadata | {"privacy_statement": statement(trained.guarantee)}
    )
    path.write_bytes(model.SerializeToString())


def _erfc_by_erf(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """ONNX has no erfc, in which Keras writes GELU."""
    one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _facts(trained: TrainedModel) -> str:
    privacy = trained.guarantee.to_dict() if trained.guarantee else None
    return to_json({"class_names": trained.class_names, "privacy": privacy})


def _documents(trained: TrainedModel) -> dict[str, str]:
    return {"privacy.txt": statement(trained.guarantee) + "\n", "model.json": _facts(trained)}


def _inference(trained: TrainedModel) -> tuple[Any, tf.TensorSpec]:
    """Returns a function from float32 inputs to logits, with constant weights, and its input."""
    classifier, extractor = trained.classifier, trained.classifier.extractor
    head = dataclasses.replace(classifier, extractor=None)
    spec = tf.TensorSpec([None, *classifier.feature_shape], name="features")
    features = tf.identity
    if extractor:
        spec = tf.TensorSpec([None, extractor.image_size, extractor.image_size, 3], name="images")
        features = extractor.for_export(*classifier.adapted.split(trained.weights))

    def logits(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        weights = {name: tf.constant(trained.weights[name]) for name in head.initial_weights()}
        return {"logits": head.logits(weights, features(inputs))}

    return tf.function(logits, autograph=False), spec


def _converted(convert: Callable[[], Any], name: str) -> Any:
    try:
        return convert()
    except (OSError, tf.errors.OpError):
        raise
    except Exception as error:  # Each converter has errors of its own.
        raise InputError(
            f"This model has operations that {name} lacks. Export it to a folder, as a SavedModel."
        ) from error
