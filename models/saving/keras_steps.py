"""A functional model as a list of steps, from which either Keras can build it.

Keras 3 and tf-keras have the same stock layers, but not the same operations between them.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.models.saving.opaque_layers import OPAQUE_LAYERS

IS_KERAS_3 = hasattr(tf.keras, "ops")
_STOCK_LAYERS = (
    "Activation",
    "AveragePooling2D",
    "BatchNormalization",
    "Conv2D",
    "Dense",
    "DepthwiseConv2D",
    "EinsumDense",
    "GlobalAveragePooling2D",
    "GroupNormalization",
    "LayerNormalization",
    "MaxPooling2D",
    "ReLU",
    "Rescaling",
    "Resizing",
    "ZeroPadding2D",
)
_LAYERS = {name: getattr(tf.keras.layers, name) for name in _STOCK_LAYERS} | OPAQUE_LAYERS
ELEMENTWISE = ("abs", "erf", "erfc", "exp", "floor", "log", "negative", "rsqrt", "sqrt", "square")
# For each function of `keras.ops`, the one that takes the same arguments under tf-keras.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tf.math, name) for name in ELEMENTWISE},
    "add": tf.add,
    "concatenate": tf.concat,
    "conv": tf.nn.conv2d,
    "divide": tf.divide,
    "matmul": tf.matmul,
    "max": tf.reduce_max,
    "maximum": tf.maximum,
    "mean": tf.reduce_mean,
    "minimum": tf.minimum,
    "multiply": tf.multiply,
    "ones_like": tf.ones_like,
    "pad": tf.pad,
    "power": tf.pow,
    "reshape": tf.reshape,
    "stop_gradient": tf.stop_gradient,
    "subtract": tf.subtract,
    "sum": tf.reduce_sum,
    "tile": tf.tile,
    "transpose": tf.transpose,
}


class Step(NamedTuple):
    """One call of a layer or an operation.

    Attributes:
      kind: "Input", "slice", a layer's class, or a function of `keras.ops`.
      arguments: Those of the call. `{"step": i}` stands for the output of an earlier step.
      config: The arguments of a layer's constructor. Steps of one name share a layer.
      weights: filmfed's names for a layer's variables, in their order.
    """

    kind: str
    arguments: Sequence[Any]
    config: Mapping[str, Any] = {}
    weights: Sequence[str] = ()


def built(steps: Sequence[Step], name: str | None = None) -> tf.keras.Model:
    """Returns the model from the first step's output to the last one's, without its weights.

    Its attribute `steps_json` holds the steps, for `write_keras_file`.
    """
    outputs: list[Any] = []
    layers: dict[Any, Any] = {}

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(each) for each in value]
        return outputs[value["step"]] if isinstance(value, dict) else value

    for index, (kind, arguments, config, _) in enumerate(steps):
        arguments = [resolved(each) for each in arguments]
        if kind == "Input":
            y = tf.keras.Input(**config, dtype="float32")
        elif kind == "slice":
            x, parts = arguments
            y = x[tuple(slice(*part) if isinstance(part, list) else part for part in parts)]
        elif kind in _OPERATIONS:
            y = (getattr(tf.keras.ops, kind) if IS_KERAS_3 else _OPERATIONS[kind])(*arguments)
        elif kind == "Resizing" and not IS_KERAS_3:  # There the layer cannot antialias.
            size, method = [config["height"], config["width"]], config["interpolation"]
            y = tf.image.resize(*arguments, size, method, antialias=True)
        else:
            key = config.get("name", index)
            if key not in layers:
                layers[key] = _LAYERS[kind](**config, dtype="float32")
                layers[key].supports_jit = kind != "Resizing"  # XLA cannot antialias either.
            # Even under `fit`, batch statistics would let one example change another's gradient.
            mode = {"training": False} if kind == "BatchNormalization" else {}
            y = layers[key](*arguments, **mode)
        outputs.append(y)
    model = tf.keras.Model(outputs[0], outputs[-1], name=name)
    model.steps_json = json.dumps(steps, default=lambda _: None)  # No file holds a hub model.
    return model


def assigned(
    model: tf.keras.Model, steps: Sequence[Step], weights: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Sets the variables of a model that was built from `steps`, and returns them by name."""
    layers = {layer.name: layer for layer in model.layers}
    variables: dict[str, Any] = {}
    for step in steps:
        if step.weights:
            layer = layers[step.config["name"]]
            held = layer.values if step.kind in OPAQUE_LAYERS else layer.weights
            variables |= dict(zip(step.weights, held, strict=True))
    for name, variable in variables.items():
        variable.assign(np.reshape(weights[name], variable.shape))
    return variables
