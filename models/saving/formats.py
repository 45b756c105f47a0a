"""The forms that `export` writes. Each resizes images, and holds the entries of `facts_of`."""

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
from filmfed.files import plain, to_json
from filmfed.models.own.graphs import frozen_graph
from filmfed.models.own.keras_variables import tf_variable
from filmfed.models.saving import keras_files, tflite_edits
from filmfed.models.saving.keras_models import classifier_model
from filmfed.models.saving.resizing import resized
from filmfed.models.saving.trained import TrainedModel
from filmfed.privacy.guarantee import statement

_ONNX_OPSET = 17


def facts_of(trained: TrainedModel) -> dict[str, Any]:
    """Returns an export's metadata: its classes, its guarantee, and how its images are prepared."""
    facts: dict[str, Any] = {
        "class_names": trained.class_names,
        "multi_label": trained.classifier.multi_label,
        "privacy": trained.guarantee.to_dict() if trained.guarantee else None,
        "privacy_statement": statement(trained.guarantee),
    }
    if extractor := trained.classifier.extractor:
        facts |= {
            "image_size": extractor.image_size,
            "pixel_range": [0, 255],
            "resize_filter": "lanczos" if trained.lanczos_size else "bilinear",
            "lanczos_size": trained.lanczos_size,
            "pixel_max": trained.pixel_max,
        }
    return facts


def write_keras(trained: TrainedModel, path: Path) -> None:
    """Writes a `.keras` file, with `model.json` and `privacy.txt` in its zip archive."""
    keras_files.write_keras_file(classifier_model(trained), path)
    _add_to_archive(path, _documents(trained))


def write_saved_model(trained: TrainedModel, folder: Path) -> None:
    """Writes a SavedModel to a folder, with `model.json` and `privacy.txt` in it.

    It can be called, served, or wrapped in `hub.KerasLayer`. Images may be float32 or uint8, for
    which the signatures are `serving_default` and `serving_uint8`.
    """
    model, extractor = classifier_model(trained, resizes=False), trained.classifier.extractor
    network = tf.function(lambda inputs: model(inputs), autograph=False)  # It is stored once.

    @tf.function(autograph=False)
    def call(inputs: tf.Tensor, training: bool = False, mask: None = None) -> tf.Tensor:
        return network(_prepared(trained, inputs))

    specs = {"serving_default": _input_spec(trained)}
    if extractor:
        specs["serving_uint8"] = _input_spec(trained, tf.uint8)
    signatures = {}
    for name, spec in specs.items():
        for training in (False, True):
            call.get_concrete_function(spec, training)
        signatures[name] = tf.function(lambda x: {"head": call(x)}, [spec], autograph=False)
    module = tf.train.Checkpoint()  # A bare object whose attributes are saved.
    module.__call__ = call
    module.variables = [tf_variable(each) for each in model.weights]
    module.trainable_variables = [tf_variable(each) for each in model.trainable_weights]
    module.regularization_losses = []
    module.hub_models = extractor.trackables() if extractor else []
    tf.saved_model.save(module, str(folder), signatures=signatures)
    for name, text in _documents(trained).items():
        (folder / name).write_text(text, "utf-8")


def write_tflite(trained: TrainedModel, path: Path, *, quantize: bool = False) -> None:
    """Writes a TFLite file that is also a zip archive of its labels and its metadata.

    With `quantize`, kernels are stored in 8 bits. Their scales come from the weights alone, and
    activations stay float32, so no data is needed.
    """
    function, spec = _inference(trained)
    module = tf.train.Checkpoint()  # A bare object whose attributes are saved.
    extractor = trained.classifier.extractor
    module.held = extractor.trackables() if extractor else []
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(spec)], module
    )
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    content = _converted(converter.convert, "TFLite")
    if quantize:
        content = tflite_edits.with_float_activations(content)
    if extractor:  # For programs that never resize the input.
        content = tflite_edits.with_default_size(content, extractor.image_size)
    path.write_bytes(content)
    labels = "".join(" ".join(name.splitlines()) + "\n" for name in trained.class_names)
    _add_to_archive(path, _documents(trained) | {"labels.txt": labels})


def write_onnx(trained: TrainedModel, path: Path) -> None:
    """Writes an ONNX file, whose metadata are JSON, except for `privacy_statement`."""
    tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
    onnx = import_extra("onnx", "onnx", "Exporting to ONNX")
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    function, spec = _inference(trained)
    graph, inputs, outputs = frozen_graph(function.get_concrete_function(spec))
    matrices = _taken_out_matrices(graph)

    def convert() -> Any:
        model, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=[*inputs, *matrices],
            output_names=outputs,
            opset=_ONNX_OPSET,
            tensors_to_rename={inputs[0]: spec.name, outputs[0]: "logits"},
            custom_op_handlers={"Erfc": (_erfc_by_erf, [])},
        )
        for entry in [entry for entry in model.graph.input if entry.name in matrices]:
            model.graph.input.remove(entry)
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(matrices[entry.name], entry.name)
            )
        onnx.checker.check_model(model)  # The converter passes on operations that it does not know.
        return model

    model = _converted(convert, "ONNX")
    metadata = {key: json.dumps(value) for key, value in plain(facts_of(trained)).items()}
    onnx.helper.set_model_props(
        model, metadata | {"privacy_statement": statement(trained.guarantee)}
    )
    path.write_bytes(model.SerializeToString())


def _taken_out_matrices(graph: Any) -> dict[str, np.ndarray]:
    """Turns a graph's constant matrices into inputs, and returns their values by tensor name.

    The converter keeps so many copies of a graph that a transformer's would take over 20 GB.
    """
    matrices = {}
    for node in graph.node:
        if node.op == "Const" and node.attr["dtype"].type == tf.float32.as_datatype_enum:
            value = tf.make_ndarray(node.attr["value"].tensor)
            if value.ndim == 2:
                matrices[f"{node.name}:0"] = value
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
                del node.attr["value"]
    return matrices


def _erfc_by_erf(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """ONNX has no erfc, in which Keras writes GELU."""
    one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _documents(trained: TrainedModel) -> dict[str, str]:
    facts = facts_of(trained)
    return {"privacy.txt": facts.pop("privacy_statement") + "\n", "model.json": to_json(facts)}


def _add_to_archive(path: Path, documents: dict[str, str]) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in documents.items():
            archive.writestr(name, text)


def _input_spec(trained: TrainedModel, dtype: tf.DType = tf.float32) -> tf.TensorSpec:
    if trained.classifier.extractor:
        return tf.TensorSpec([None, None, None, 3], dtype, "images")
    return tf.TensorSpec([None, *trained.classifier.feature_shape], dtype, "features")


def _prepared(trained: TrainedModel, inputs: tf.Tensor) -> tf.Tensor:
    extractor = trained.classifier.extractor
    return resized(inputs, extractor.image_size, trained.lanczos_size) if extractor else inputs


def _inference(trained: TrainedModel) -> tuple[Any, tf.TensorSpec]:
    """Returns a function from float32 inputs to logits, with constant weights, and its input."""
    classifier, extractor = trained.classifier, trained.classifier.extractor
    head = dataclasses.replace(classifier, extractor=None)
    features = tf.identity
    if extractor:
        features = extractor.for_export(*classifier.adapted.split(trained.weights))

    def logits(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        weights = {name: tf.constant(trained.weights[name]) for name in head.initial_weights()}
        return {"logits": head.logits(weights, features(_prepared(trained, inputs)))}

    return tf.function(logits, autograph=False), _input_spec(trained)


def _converted(convert: Callable[[], Any], name: str) -> Any:
    try:
        return convert()
    except (OSError, tf.errors.OpError):
        raise
    except Exception as error:  # Each converter has errors of its own.
        raise InputError(
            f"This model has operations that {name} lacks. Export it to a folder, as a SavedModel."
        ) from error
