"""Turns a function of `Layers` into the steps of a stock Keras model.

Keras 3's symbolic tensors refuse TensorFlow's operations. So the function is traced to a graph, in
which each call of `Layers` becomes a stock layer, and each other operation its equal in Keras.
"""

import string
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.models.adaptations.adapted import AdaptedWeights
from filmfed.models.ops.layers import NORM_EPSILON, Layers, pad
from filmfed.models.saving.keras_steps import ELEMENTWISE, Step

_AFFINE = ("weight", "bias")
_ACTIVATIONS = ("Elu", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "Tanh")
_POOLS = {"AvgPool": "AveragePooling2D", "MaxPool": "MaxPooling2D"}
_ARITHMETIC = {
    "AddV2": "add",
    "BiasAdd": "add",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Sub": "subtract",
}
# The functions of `keras.ops` whose arguments are just the operation's inputs.
_FUNCTIONS = {
    **{name.capitalize(): name for name in ELEMENTWISE},
    **_ARITHMETIC,
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Neg": "negative",
    "OnesLike": "ones_like",
    "Pad": "pad",
    "Pow": "power",
    "StopGradient": "stop_gradient",
    "Tile": "tile",
    "Transpose": "transpose",
}


class NotStockError(Exception):
    """Stock Keras cannot express part of a network, which the message names."""


class Tracer(Layers):
    """`Layers` that note which stock layer each of their outputs comes from.

    A layer that is trained only in part, or whose kernel is computed, is left to its operations.

    Args:
      inputs: The arguments of `keras.Input`: a `shape` and a `name`.
      weights: Every weight of the network, by name.
      trained: The names of those that are trainable.

    Attributes:
      input: The graph's input.
      values: The weights, and any constants that need a variable, by name.
    """

    def __init__(
        self, inputs: Mapping[str, Any], weights: Mapping[str, np.ndarray], trained: Collection[str]
    ) -> None:
        self.values, self._trained = dict(weights), trained
        self._steps: dict[str, Step] = {}
        self.input = self.stand_in(Step("Input", [], inputs), [None, *inputs["shape"]])
        # Every layer needs an input, even one that only holds a weight.
        self._one = Step("reshape", [Step("ones_like", [Step("sum", [self.input])]), [1]])
        held = {name: self.stand_in(self._holder(name), x.shape) for name, x in weights.items()}
        super().__init__(None, held)
        self._added: Callable[[str, tf.Tensor, tf.Tensor], tf.Tensor] = lambda name, x, y: y

    def adapt(self, adapted: AdaptedWeights) -> None:
        """Makes later layers apply the weights that an adaptation has added."""
        self._added = adapted.split(self._adapted)[1]

    def stand_in(self, step: Step, shape: Sequence[int | None]) -> tf.Tensor:
        """Returns a tensor that stands for the output of a step, whose arguments are tensors."""
        y = tf.raw_ops.Placeholder(dtype=tf.float32, shape=shape)
        self._steps[y.name] = step
        return y

    def _holder(self, name: str) -> Step:
        """Returns a step that gives a weight itself, as the kernel of a layer whose input is 1."""
        shape = list(self.values[name].shape)
        axes = string.ascii_lowercase[: len(shape) or 1]
        config: dict[str, Any] = {"equation": f"z,{axes}->z{axes}", "output_shape": shape or [1]}
        config |= {"name": name, "trainable": name in self._trained}
        return Step("reshape", [Step("EinsumDense", [self._one], config, [name]), shape])

    def _layer(
        self, kind: str, name: str, parts: Sequence[str], x: tf.Tensor, y: tf.Tensor, **config: Any
    ) -> tf.Tensor:
        """Returns a stand-in for `y` as a stock layer's output, or `y` if none fits."""
        weights = [f"{name}.{part}" for part in parts]
        is_trained = {each in self._trained for each in weights if ".running_" not in each}
        if len(is_trained) > 1:
            return y
        config |= {"name": name, "trainable": any(is_trained)}
        return self.stand_in(Step(kind, [x], config, weights), y.shape)

    def dense(self, x: tf.Tensor, name: str, units: int, **marks: Any) -> tf.Tensor:
        """Notes a `Dense`."""
        y = super().dense(x, name, units, **marks)
        return self._added(name, x, self._layer("Dense", name, _AFFINE, x, y, units=units))

    def conv(
        self, x: tf.Tensor, name: str, filters: int, size: int, stride: int = 1, **marks: Any
    ) -> tf.Tensor:
        """Notes a `Conv2D`, unless its kernel is computed from another weight."""
        y = super().conv(x, name, filters, size, stride, **marks)
        part = "kernel" if marks.get("rule") else "weight"
        if f"{name}.{part}" in self.values:
            read = x if stride in (1, size) else pad(x, size // 2)
            if size == 1 and stride > 1:  # See `convolve`.
                read, stride = tf.nn.avg_pool2d(x, 1, stride, "VALID"), 1
            config = {"filters": filters, "kernel_size": size, "strides": stride, "use_bias": False}
            padding = "same" if stride == 1 else "valid"
            y = self._layer("Conv2D", name, [part], read, y, padding=padding, **config)
        return self._added(name, x, y)

    def bias(self, x: tf.Tensor, name: str) -> tf.Tensor:
        """Gives the bias to the `Conv2D` of the same name, if `x` is its output."""
        y, step = super().bias(x, name), self._steps.get(x.name)
        if not step or step.weights != [f"{name}.weight"]:
            return y
        config = {**step.config, "use_bias": True}
        del config["name"]
        return self._layer(step.kind, name, _AFFINE, step.arguments[0], y, **config)

    def depthwise(self, x: tf.Tensor, name: str, size: int, stride: int = 1) -> tf.Tensor:
        """Notes a `DepthwiseConv2D`."""
        y = super().depthwise(x, name, size, stride)
        config = {"kernel_size": size, "strides": stride, "use_bias": False}
        y = self._layer("DepthwiseConv2D", name, ["weight"], pad(x, size // 2), y, **config)
        return self._added(name, x, y)

    def batch_norm(
        self, x: tf.Tensor, name: str, *, film: bool = False, affine: bool = True
    ) -> tf.Tensor:
        """Notes a `BatchNormalization`."""
        y = super().batch_norm(x, name, film=film, affine=affine)
        parts = [*(_AFFINE if affine else ()), "running_mean", "running_var"]
        config = {"epsilon": NORM_EPSILON, "scale": affine, "center": affine}
        return self._added(name, x, self._layer("BatchNormalization", name, parts, x, y, **config))

    def group_norm(
        self, x: tf.Tensor, name: str, groups: int, *, film: bool = False, relu: bool = False
    ) -> tf.Tensor:
        """Notes a `GroupNormalization`."""
        y = super().group_norm(x, name, groups, film=film)
        config = {"groups": groups, "epsilon": NORM_EPSILON}
        y = self._layer("GroupNormalization", name, _AFFINE, x, y, **config)
        return self._added(name, x, tf.nn.relu(y) if relu else y)

    def layer_norm(self, x: tf.Tensor, name: str, epsilon: float, **marks: Any) -> tf.Tensor:
        """Notes a `LayerNormalization`."""
        y = super().layer_norm(x, name, epsilon, **marks)
        y = self._layer("LayerNormalization", name, _AFFINE, x, y, epsilon=epsilon)
        return self._added(name, x, y)

    def steps_to(self, output: tf.Tensor) -> list[Step]:
        """Returns the steps from `input` to `output`, in the form that `built` takes."""
        # Neither pass recurses along the graph, which may be deeper than Python's stack.
        tensors = [y for op in output.graph.get_operations() for y in op.outputs]
        needed, found = {output.name}, {}
        for y in reversed(tensors):
            if y.name in needed:
                found[y.name] = self._steps.get(y.name) or self._translated(y)
                needed.update(x.name for x in tf.nest.flatten(found[y.name]) if tf.is_tensor(x))

        steps: list[Step] = []
        places: dict[str | int, dict[str, int]] = {}

        def placed(value: Any) -> Any:
            if isinstance(value, list):
                return [placed(each) for each in value]
            if not isinstance(value, Step):
                return places[value.name] if tf.is_tensor(value) else value
            if id(value) not in places:
                steps.append(value._replace(arguments=placed(value.arguments)))
                places[id(value)] = {"step": len(steps) - 1}
            return places[id(value)]

        for name in reversed(found):
            places[name] = placed(found[name])
        self._check_weights(steps)
        return steps

    def _check_weights(self, steps: Sequence[Step]) -> None:
        """Refuses steps in which a weight would have two variables, or a trained one none."""
        uses: dict[str, Any] = {}
        for step in steps:
            for name in step.weights:
                if uses.setdefault(name, step.config) != step.config:
                    raise NotStockError(f"{name} in two different layers")
        if unused := set(self._trained) - set(uses):
            raise NotStockError(f"{min(unused)}, which nothing reads")

    def _translated(self, y: tf.Tensor) -> Step | tf.Tensor:
        """Returns the step that computes a tensor, or another tensor that equals it."""
        value = tf.get_static_value(y)
        if y.dtype != tf.float32:
            raise NotStockError(f"{y.op.type} of {y.dtype.name}")
        if value is None:
            return _equivalent(y)
        name = f"constant.{len(self.values)}"
        self.values[name] = np.asarray(value)
        return self._holder(name)


def _operand(x: tf.Tensor) -> Any:
    """Returns a constant scalar, shape or axis as Python numbers, and other tensors as is."""
    value = tf.get_static_value(x)
    return x if value is None or (x.dtype.is_floating and x.shape.rank) else value.tolist()


def _equivalent(y: tf.Tensor) -> Step | tf.Tensor:
    """Returns what does in Keras what the operation that computes `y` does."""
    op, kind, attribute = y.op, y.op.type, y.op.get_attr
    inputs = [_operand(x) for x in op.inputs]
    if kind in ("Identity", "IdentityN", "EnsureShape"):
        return op.inputs[y.value_index]
    if kind in ("Reshape", "Squeeze", "ExpandDims") and y.shape.as_list().count(None) < 2:
        if y.shape.as_list() == op.inputs[0].shape.as_list():
            return op.inputs[0]
        return Step("reshape", [op.inputs[0], [size or -1 for size in y.shape]])
    if layer := _as_layer(op, inputs):
        return layer
    if kind in _FUNCTIONS:
        return Step(_FUNCTIONS[kind], inputs)
    if kind in ("Max", "Mean", "Sum"):
        return Step(kind.lower(), [*inputs, attribute("keep_dims")])
    if kind in ("MatMul", "BatchMatMulV2"):
        flags = ("transpose_a", "transpose_b") if kind == "MatMul" else ("adj_x", "adj_y")
        pairs = zip(inputs, flags, strict=True)
        return Step("matmul", [_transposed(x) if attribute(flag) else x for x, flag in pairs])
    if kind == "Conv2D" and _is_plain(op) and attribute("dilations") == [1] * 4:
        return Step("conv", [*inputs, attribute("strides")[1:3], attribute("padding").decode()])
    if kind == "ConcatV2":
        return Step("concatenate", [inputs[:-1], inputs[-1]])
    if kind == "MirrorPad":
        return Step("pad", [*inputs, attribute("mode").decode().lower()])
    if kind == "SquaredDifference":
        return Step("square", [Step("subtract", inputs)])
    if kind == "StridedSlice" and not any(map(tf.is_tensor, inputs[1:])):
        return Step("slice", [inputs[0], _slices(op, *inputs[1:])])
    raise NotStockError(kind)


def _as_layer(op: tf.Operation, inputs: list[Any]) -> Step | None:
    """Returns the stock layer without weights that does what an operation does, if one does."""
    kind, attribute, x = op.type, op.get_attr, inputs[:1]
    if kind in _ACTIVATIONS:
        return Step("Activation", x, {"activation": kind.lower()})
    if kind == "Relu6":
        return Step("ReLU", x, {"max_value": 6.0})
    if kind == "LeakyRelu":
        return Step("ReLU", x, {"negative_slope": attribute("alpha")})
    if kind in _POOLS and _is_plain(op):
        window = {"pool_size": attribute("ksize")[1:3], "strides": attribute("strides")[1:3]}
        return Step(_POOLS[kind], x, window | {"padding": attribute("padding").decode().lower()})
    is_map = op.inputs and op.inputs[0].shape.rank == 4 and not any(map(tf.is_tensor, inputs[1:]))
    if kind == "Mean" and is_map and inputs[1] == [1, 2]:
        return Step("GlobalAveragePooling2D", x, {"keepdims": attribute("keep_dims")})
    if kind == "Pad" and is_map and inputs[1][::3] == [[0, 0]] * 2:
        return Step("ZeroPadding2D", x, {"padding": inputs[1][1:3]})
    return _as_rescaling(_ARITHMETIC[kind], *op.inputs) if kind in _ARITHMETIC else None


def _as_rescaling(function: str, x: tf.Tensor, other: tf.Tensor) -> Step | None:
    """Returns a `Rescaling`, if one operand is a constant for all channels or for each."""
    if function in ("add", "multiply") and tf.get_static_value(other) is None:
        x, other = other, x
    value = tf.get_static_value(other)
    if value is None or not x.shape.rank or value.shape not in ((), (x.shape[-1],)):
        return None
    if function in ("add", "subtract"):
        offset = value if function == "add" else -value
        return Step("Rescaling", [x], {"scale": 1.0, "offset": offset.tolist()})
    scale = value if function == "multiply" else 1 / value
    return Step("Rescaling", [x], {"scale": scale.tolist()})


def _is_plain(op: tf.Operation) -> bool:
    return op.get_attr("data_format") == b"NHWC" and op.get_attr("padding") != b"EXPLICIT"


def _transposed(x: tf.Tensor) -> Step:
    *others, rows, columns = range(x.shape.rank)
    return Step("transpose", [x, [*others, columns, rows]])


def _slices(op: tf.Operation, *bounds: list[int]) -> list[Any]:
    """Returns a `StridedSlice`'s subscripts: an index, None, or a start, a stop and a stride."""

    def marked(mask: str, axis: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> axis & 1)

    parts: list[Any] = []
    for axis, (start, stop, stride) in enumerate(zip(*bounds, strict=True)):
        if marked("ellipsis", axis):
            named = len(bounds[0]) - 1 - op.get_attr("new_axis_mask").bit_count()
            parts += [[None, None, 1]] * (op.inputs[0].shape.rank - named)
        elif marked("new_axis", axis) or marked("shrink_axis", axis):
            parts.append(None if marked("new_axis", axis) else start)
        else:
            ends = None if marked("begin", axis) else start, None if marked("end", axis) else stop
            parts.append([*ends, stride])
    return parts
