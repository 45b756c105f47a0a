"""A user's own network, traced once. After that it is only graphs and arrays.

So it can be pickled, stored and loaded without its classes, and under either Keras.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.models.adaptation import Adapters
from filmfed.models.extractor import Extractor
from filmfed.models.own.graphs import PureGraph, structure_digest
from filmfed.models.own.keras_variables import tf_variable
from filmfed.models.purity import blamed_on, operations, refuse_state
from filmfed.models.weights import Site, Weights, WeightSpec, WeightStore


class TracedModel(Extractor):
    """An `Extractor` whose weights are "trainable.0000" and so on, and "frozen.0000" and so on.

    Args:
      described: What `of` found, in a form that JSON holds.
      weights: Its weights by name. Any others are ignored.
    """

    chooses_weights = True

    def __init__(self, described: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self.described = described
        self.image_size = described["image_size"]
        self.feature_shape = tuple(described["feature_shape"])
        self.trainable: list[str] = list(described["trainable"])
        self._weights = {name: weights[name] for name in described["shapes"]}
        self._forward = PureGraph(**described["forward"]).function()
        if self.trainable:
            self._backward = PureGraph(**described["backward"]).function()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.described, self._weights)

    @classmethod
    def of(
        cls,
        network: Callable[[tf.Tensor], tf.Tensor],
        image_size: int,
        variables: Sequence[tf.Variable] = (),
        what: str = "The model",
    ) -> Self:
        """Returns the trace of a function of float32 images.

        It is never run, so no variable changes.

        Args:
          network: Maps [images, image_size, image_size, 3] to one tensor.
          image_size: The side of its input.
          variables: The variables to train.
          what: Its name in messages.
        """

        def gradients(images: tf.Tensor, upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                output = tf.cast(network(images), tf.float32)
            found = tape.gradient(output, list(variables), upstream, unconnected_gradients="zero")
            return [tf.convert_to_tensor(each) for each in found]

        def trace(function: Callable[..., Any], *shapes: Sequence[int]) -> Any:
            specs = [tf.TensorSpec([None, *shape]) for shape in shapes]
            traced = tf.function(function, autograph=False).get_concrete_function(*specs)
            graph = traced.graph.as_graph_def()
            refuse_state(graph, what)
            if "While" in operations(graph):  # TensorFlow cannot take the variables out of one.
                raise InputError(f"{what} has a loop. Give its recurrent layers unroll=True.")
            return traced

        image_shape = (image_size, image_size, 3)
        with blamed_on(what):
            traces = {"forward": trace(lambda x: _one_tensor(network(x), what), image_shape)}
            feature_shape = tuple(traces["forward"].outputs[0].shape[1:])
            if variables:
                traces["backward"] = trace(gradients, image_shape, feature_shape)

        captures = _Captures(variables)
        trainable = list(captures.weights)
        described: dict[str, Any] = {}
        structure = []
        for direction, traced in traces.items():
            names = captures.names_for(traced)
            described[direction] = dataclasses.asdict(PureGraph.of(traced, names))
            structure += [structure_digest(traced.graph.as_graph_def()), names]
        described |= {
            "image_size": image_size,
            "feature_shape": feature_shape,
            "trainable": trainable,
            "shapes": {name: value.shape for name, value in captures.weights.items()},
            "structure": digest(structure, *captures.constants),
        }
        return cls(described, captures.weights)

    @classmethod
    def of_keras(cls, model: Any, what: str) -> Self:
        """Returns the trace of a Keras model in inference mode. `what` is its name in messages."""
        shape = getattr(model, "input_shape", None)
        if not (isinstance(shape, tuple) and shape[1] and shape[1:] == (shape[1], shape[1], 3)):
            raise InputError(
                f"{what} must be a Keras model with one input, of square RGB images of a fixed "
                f"size, but its input shape is {shape}. Give it one, as in "
                "keras.Sequential([keras.Input((32, 32, 3)), model])."
            )
        variables = [tf_variable(each) for each in model.trainable_weights]
        if any(not isinstance(each, tf.Variable) or each.dtype != tf.float32 for each in variables):
            raise InputError(f"{what} needs float32 variables, on Keras's TensorFlow back end.")
        return cls.of(lambda images: model(images, training=False), shape[1], variables, what)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the operations, the weights and which are trainable, alike in any process."""
        return digest(self.described["structure"], self.trainable, *self._weights.values())

    @functools.cached_property
    def sites(self) -> dict[str, Site]:
        """A single site, which holds all the trainable weights."""
        specs = {name: WeightSpec(self._weights[name].shape) for name in self.trainable}
        return {"trainable": Site("trainable", weights=specs)}

    @property
    def frozen(self) -> Weights:
        """The weights as they were traced, by name."""
        return self._weights

    @functools.cached_property
    def _store(self) -> WeightStore:
        return WeightStore(self._weights)

    def features(
        self,
        images: tf.Tensor,
        adapted: Mapping[str, tf.Tensor],
        adapters: Adapters | None = None,
    ) -> tf.Tensor:
        """Returns the forward graph's output. Its gradient is that of the backward graph."""
        images = tf.cast(images, tf.float32)
        weights = {
            name: tf.convert_to_tensor(adapted[name])
            if name in adapted
            else self._store.tensor(name, tf.float32)
            for name in self._weights
        }

        def forward() -> tf.Tensor:
            return tf.ensure_shape(self._forward([images], weights)[0], [None, *self.feature_shape])

        @tf.custom_gradient
        def with_gradients(*_: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
            # TensorFlow finds that the two graphs share the forward pass, and runs it once.
            return forward(), lambda upstream: self._backward([images, upstream], weights)

        trained = [weights[name] for name in self.trainable]
        return with_gradients(*trained) if trained else forward()

    def replica(self) -> "TracedModel":
        """Returns a copy that keeps its tensors on the device where it is first used."""
        return TracedModel(self.described, self._weights)


class _Captures:
    """Names the float32 tensors and variables that traces read from outside, and copies them."""

    def __init__(self, trainable: Sequence[tf.Variable]) -> None:
        self.weights: Weights = {}
        self.constants: list[np.ndarray] = []
        self._names: dict[int, str] = {}
        for variable in trainable:
            self._add(variable.handle, "trainable", variable.numpy())

    def _add(self, captured: tf.Tensor, group: str, value: np.ndarray) -> None:
        name = self._names[id(captured)] = f"{group}.{len(self.weights):04d}"
        self.weights[name] = np.array(value)

    def names_for(self, traced: Any) -> list[str | None]:
        variables = {id(variable.handle): variable for variable in traced.variables}
        for captured in traced.captured_inputs:
            if id(captured) not in self._names:
                value = np.asarray(variables.get(id(captured), captured).numpy())
                if value.dtype == np.float32:
                    self._add(captured, "frozen", value)
                else:
                    self.constants.append(value)
        return [self._names.get(id(captured)) for captured in traced.captured_inputs]


def _one_tensor(output: Any, what: str) -> tf.Tensor:
    if not tf.is_tensor(output) or not output.shape.rank or None in output.shape[1:]:
        raise InputError(f"{what} must return one tensor, with a row of a fixed shape an image.")
    return tf.cast(output, tf.float32)
