"""Exported models on disk, in forms that do not depend on which Keras wrote them."""

import json
import zipfile
from pathlib import Path
from typing import Any

import h5py

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.own.keras_variables import tf_variable
from filmfed.models.saving.keras_models import BackboneLayer, ExtractorLayer, HeadLayer, TracedLayer

# Each layer's class, and the name under which every Keras files its weights.
_LAYERS = {
    "filmfed>BackboneLayer": (BackboneLayer, "backbone_layer"),
    "filmfed>TracedLayer": (TracedLayer, "traced_layer"),
    "filmfed>HeadLayer": (HeadLayer, "head_layer"),
}
_EXPORTS = (
    ["filmfed>BackboneLayer", "filmfed>HeadLayer"],
    ["filmfed>TracedLayer", "filmfed>HeadLayer"],
    ["filmfed>HeadLayer"],
)


def read_keras_file(path: Path) -> tf.keras.Model:
    """Returns the model in a `.keras` file.

    Keras 3 and tf-keras cannot open each other's files, so an export is rebuilt layer by layer.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            described = json.loads(archive.read("config.json"))
            layers = described["config"].get("layers", [])
            kinds = [layer.get("registered_name") for layer in layers[1:]]
            if kinds in _EXPORTS and not described.get("compile_config"):
                with archive.open("model.weights.h5") as file, h5py.File(file) as weights:
                    return _rebuilt(described["config"], weights)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is not a whole .keras file: {error}.") from None
    return tf.keras.models.load_model(path)  # A model that the user has built on, or compiled.


def documents_of(path: Path) -> dict[str, Any]:
    """Returns the "class_names", "multi_label" and "privacy_statement" of a `.keras` export."""
    try:
        with zipfile.ZipFile(path) as archive:
            head = json.loads(archive.read("config.json"))["config"]["layers"][-1]["config"]
        return {
            "class_names": head["class_names"],
            "multi_label": head["classifier"]["multi_label"],
            "privacy_statement": head["privacy_statement"],
        }
    except (zipfile.BadZipFile, KeyError):
        raise InputError(f"{path} is not a .keras file that `export` wrote.") from None


def _rebuilt(config: dict[str, Any], weights: h5py.File) -> tf.keras.Model:
    first, *rest = config["layers"]
    shape = first["config"].get("batch_shape") or first["config"]["batch_input_shape"]
    inputs = outputs = tf.keras.Input(shape[1:], name=first["config"]["name"])
    stored = weights["layers" if "layers" in weights else "_layer_checkpoint_dependencies"]
    for described in rest:
        kind, group = _LAYERS[described["registered_name"]]
        layer = kind(**_untagged(described["config"]) | {"dtype": "float32"})
        if layer.weights:
            layer.load_own_variables(stored[group]["vars"])
        outputs = layer(outputs)
    return tf.keras.Model(inputs, outputs, name=config["name"])


def _untagged(value: Any) -> Any:
    """Keras writes a tuple as a tagged dictionary."""
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__tuple__":
        return value["config"]["value"]
    return {key: _untagged(each) for key, each in value.items()}


def write_keras_file(model: tf.keras.Model, path: Path) -> None:
    """Writes a `.keras` file, which needs filmfed to load, but none of the user's own classes."""
    if any(isinstance(layer, ExtractorLayer) for layer in model.layers):
        raise InputError("A .keras file cannot hold a hub model. Export it to a folder.")
    model.save(path)


def write_saved_model(model: tf.keras.Model, folder: Path) -> None:
    """Writes a SavedModel that can be called, served, or wrapped in `hub.KerasLayer`."""
    spec = tf.TensorSpec(model.inputs[0].shape, tf.float32, model.layers[0].name)

    @tf.function(autograph=False)
    def call(inputs: tf.Tensor, training: bool = False, mask: None = None) -> tf.Tensor:
        return model(inputs)

    for training in (False, True):
        call.get_concrete_function(spec, training)
    module = tf.train.Checkpoint()  # A bare object whose attributes are saved.
    module.__call__ = call
    module.variables = [tf_variable(each) for each in model.weights]
    module.trainable_variables = [tf_variable(each) for each in model.trainable_weights]
    module.regularization_losses = []
    module.hub_models = [
        each.extractor.trackables() for each in model.layers if isinstance(each, ExtractorLayer)
    ]
    serve = tf.function(lambda inputs: {"head": call(inputs)}, [spec], autograph=False)
    tf.saved_model.save(module, str(folder), signatures=serve)
