"""The server's optimizer, which is one of TFF's, and the weights that it steps."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.fl.tff_bridge.runtime import graph_of, tff
from filmfed.fl.tff_bridge.values import leaves
from filmfed.models.gradients import Tensors
from filmfed.models.weights import Weights
from filmfed.runs.checkpoints import Arrays
from filmfed.spec.methods import OptimizerSpec

_ADAPTIVITY = 0.01  # The few-shot paper's epsilon for server Adam.


def build_server_optimizer(spec: OptimizerSpec) -> Any:
    """Returns the `tff.learning.optimizers.Optimizer` that the spec describes."""
    optimizers = tff.learning.optimizers
    if spec.name == "sgd":
        return optimizers.build_sgdm(spec.learning_rate, spec.momentum or None)
    build = optimizers.build_adam if spec.name == "adam" else optimizers.build_yogi
    return build(spec.learning_rate, epsilon=_ADAPTIVITY)


def ordered_specs(tensors: Mapping[str, Any]) -> "collections.OrderedDict[str, tf.TensorSpec]":
    """Returns the tensors' specs in order of their names, since TFF takes only ordered dicts."""
    return collections.OrderedDict((n, tf.TensorSpec(tensors[n].shape)) for n in sorted(tensors))


def descend(
    optimizer: Any, state: Any, before: Any, mean_update: Any, decay: float, round_index: tf.Tensor
) -> tuple[Any, Any]:
    """Returns the next state and weights. The negative mean update stands for a gradient.

    The step is scaled by `decay` to the power `round_index`, the number of rounds before this one.
    """
    state, after = optimizer.next(state, before, tf.nest.map_structure(tf.negative, mean_update))
    if decay == 1:
        return state, after
    share = tf.pow(decay, round_index)
    return state, tf.nest.map_structure(lambda a, b: a + share * (b - a), before, after)


class ServerOptimizer:
    """Holds the weights, and steps them with a TFF optimizer, as `descend` does."""

    def __init__(self, optimizer: Any, weights: Weights, decay: float = 1.0) -> None:
        specs = ordered_specs(weights)
        initialize = tff.tensorflow.computation(lambda: optimizer.initialize(specs))
        state_type = initialize.type_signature.result
        weights_type = tff.types.tensorflow_to_type(specs)

        @tff.tensorflow.computation(state_type, weights_type, weights_type, np.float32)
        def step(state: Any, before: Any, mean_update: Any, round_index: Any) -> tuple[Any, Any]:
            return descend(optimizer, state, before, mean_update, decay, round_index)

        self.optimizer = optimizer
        self._step = graph_of(step)
        self.size = sum(value.size for value in weights.values())
        with tf.device(HOST):
            paths = [path for path, _ in leaves(state_type, "optimizer")]
            self._state = dict(zip(paths, graph_of(initialize)(), strict=True))
            self.weights: Tensors = {name: tf.constant(weights[name]) for name in specs}

    def step(self, mean_update: Tensors, round_index: tf.Tensor) -> None:
        """Moves the weights by one round's mean update."""
        update = [mean_update[name] for name in self.weights]
        count = len(self._state)
        results = self._step(*self._state.values(), *self.weights.values(), *update, round_index)
        self._state = dict(zip(self._state, results[:count], strict=True))
        self.weights = dict(zip(self.weights, results[count:], strict=True))

    def state(self) -> Arrays:
        """Returns the weights and the optimizer's state, as arrays by name."""
        weights = {f"weights/{name}": value for name, value in self.weights.items()}
        return {name: value.numpy() for name, value in (weights | self._state).items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads the weights, and whatever the arrays hold of the optimizer's state."""
        self._state = {path: tf.constant(arrays.get(path, x)) for path, x in self._state.items()}
        self.weights = {name: tf.constant(arrays[f"weights/{name}"]) for name in self.weights}
