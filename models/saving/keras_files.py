"""`.keras` files, read and written so that it does not matter which Keras wrote them."""

import collections
import contextlib
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.saving.keras_models import describe
from filmfed.models.saving.keras_steps import IS_KERAS_3, Step, built
from filmfed.models.saving.opaque_layers import ExtractorLayer

_STEPS = "steps.json"
_OLDER_EXPORTS = (
    ["filmfed>BackboneLayer", "filmfed>HeadLayer"],
    ["filmfed>TracedLayer", "filmfed>HeadLayer"],
    ["filmfed>HeadLayer"],
)


def write_keras_file(model: tf.keras.Model, path: Path) -> None:
    """Writes what `classifier_model` returned, and adds its steps to the file's zip archive."""
    if any(isinstance(layer, ExtractorLayer) for layer in model.layers):
        raise InputError("A .keras file cannot hold a hub model. Export it to a folder.")
    if IS_KERAS_3:  # On a GPU, a model that is loaded would run under XLA, which cannot antialias.
        model.compile("sgd", jit_compile=False)
    model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_STEPS, model.steps_json)


def read_keras_file(path: Path) -> tf.keras.Model:
    """Returns the model in a `.keras` file.

    Keras 3 and tf-keras cannot open each other's files, so an export is rebuilt from its steps.
    """
    with _opened(path, "a whole .keras file") as archive:
        described = json.loads(archive.read("config.json"))
        if steps := _steps_of(archive, described):
            model = built(steps, described["config"]["name"])
            with archive.open("model.weights.h5") as file, h5py.File(file) as weights:
                _load_weights(model, described["config"]["layers"], weights)
            documents = documents_of(path)
            keys = ("class_names", "multi_label", "privacy_statement")
            describe(model, *(documents[key] for key in keys))
            return model
    return tf.keras.models.load_model(path)  # A model that the user has saved.


def documents_of(path: Path) -> dict[str, Any]:
    """Returns an export's metadata, with "class_names", "multi_label" and "privacy_statement"."""
    with _opened(path, "a .keras file that `export` wrote") as archive:
        if _STEPS in archive.namelist():
            statement = archive.read("privacy.txt").decode().removesuffix("\n")
            return json.loads(archive.read("model.json")) | {"privacy_statement": statement}
        head = json.loads(archive.read("config.json"))["config"]["layers"][-1]["config"]
        return {
            "class_names": head["class_names"],
            "multi_label": head["classifier"]["multi_label"],
            "privacy_statement": head["privacy_statement"],
        }


@contextlib.contextmanager
def _opened(path: Path, wanted: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not {wanted}: {error}.") from None


def _steps_of(archive: zipfile.ZipFile, described: dict[str, Any]) -> list[Step]:
    """Returns an export's steps, or none for any other file. `described` is its `config.json`."""
    if _STEPS in archive.namelist():
        return [Step(*each) for each in json.loads(archive.read(_STEPS))]
    layers = described["config"].get("layers", [])
    kinds = [layer.get("registered_name") for layer in layers[1:]]
    if kinds not in _OLDER_EXPORTS or described.get("compile_config"):
        return []
    first = layers[0]["config"]
    shape = _untagged(first.get("batch_shape") or first["batch_input_shape"])
    steps = [Step("Input", [], {"shape": shape[1:], "name": first["name"]})]
    for index, layer in enumerate(layers[1:]):
        config = {key: value for key, value in layer["config"].items() if key != "dtype"}
        steps.append(Step(layer["class_name"], [{"step": index}], _untagged(config)))
    return steps


def _load_weights(model: tf.keras.Model, described: list[Any], weights: h5py.File) -> None:
    """Every Keras files a layer's weights by its class and its place among that class."""
    stored = weights["layers" if "layers" in weights else "_layer_checkpoint_dependencies"]
    counts: collections.Counter[str] = collections.Counter()
    groups = {}
    for layer in described:
        kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
        groups[layer["name"]] = f"{kind}_{counts[kind]}" if counts[kind] else kind
        counts[kind] += 1
    for layer in model.layers:
        if layer.weights:
            layer.load_own_variables(stored[groups[layer.name]]["vars"])


def _untagged(value: Any) -> Any:
    """Keras writes a tuple as a tagged dictionary."""
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__tuple__":
        return value["config"]["value"]
    return {key: _untagged(each) for key, each in value.items()}
