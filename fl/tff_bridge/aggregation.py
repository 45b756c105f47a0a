"""The server's half of an aggregation: from a round's sum to the mean that it releases."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.fl.engine.partial_sums import PartialSum, Summation, WeightedSum
from filmfed.fl.tff_bridge.runtime import initial_state, map_reduce_graphs, tff
from filmfed.fl.tff_bridge.values import leaves
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.runs.checkpoints import Arrays


class Aggregation(abc.ABC):
    """The server's half of an aggregation. This base class has no state.

    Attributes:
      summation: The clients' half, which workers get.
      factory: The TFF aggregation factory that computes the same, one client at a time.
      holds_noise: Whether the state would reveal noise, and so must stay secret.
      paths: For each name in `state` that is not its path in TFF's state, that path.
    """

    summation: Summation
    factory: Any
    holds_noise = False
    paths: Mapping[str, str] = {}

    @abc.abstractmethod
    def release(self, total: PartialSum) -> Tensors:
        """Returns the mean that the server releases, by tensor, from a round's whole sum."""

    def broadcast(self) -> list[tf.Tensor]:
        """Returns what `summation` needs in the coming round, such as the clip."""
        return []

    def abandons(self, clients: int) -> bool:
        """Returns whether a round in which so many clients answer must be given up."""
        return False

    def state(self) -> Arrays:
        """Returns the arrays that a checkpoint must hold, by name."""
        return {}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads those of the arrays of `state` that are present."""
        return


class WeightedMean(Aggregation):
    """The mean of a run without privacy, in which clients are weighted by their examples."""

    def __init__(self, message: Layout) -> None:
        self.summation = WeightedSum(message)
        self.factory = tff.aggregators.MeanFactory(no_nan_division=True)

    def release(self, total: PartialSum) -> Tensors:
        """Returns the weighted mean, or zeros for an empty cohort."""
        with tf.device(HOST):
            weight = tf.maximum(total.client_totals.weight, 1)
            return {name: value / weight for name, value in total.sums.items()}


class StreamedProcess:
    """A TFF aggregation process in MapReduce form, of which this runs the server's graphs.

    Attributes:
      graphs: The clients' `work` takes a value, a weight, and the output of `prepare`.
      state_type: The TFF type of the state.
      state: Its tensors, by their paths in that type.
    """

    def __init__(self, factory: Any, specs: Any) -> None:
        value_type = tff.types.tensorflow_to_type(specs)
        weight_type = tff.TensorType(np.float32)
        process = create_process(factory, value_type)
        self.state_type = process.initialize.type_signature.result
        client_type = tff.FederatedType((value_type, weight_type), tff.CLIENTS)

        @tff.federated_computation(self.state_type, client_type)
        def aggregate(state: Any, sent: Any) -> tuple[Any, Any]:
            output = next_of(process, state, sent[0], sent[1])
            return output.state, output.result

        self.graphs = map_reduce_graphs(aggregate)
        paths = [path for path, _ in leaves(self.state_type, "aggregator")]
        with tf.device(HOST):
            self.state = dict(zip(paths, initial_state(process.initialize), strict=True))

    def release(self, sums: list[tf.Tensor]) -> list[tf.Tensor]:
        """Advances the state, and returns the process's result for these accumulated sums."""
        results = self.graphs.update(*self.state.values(), *self.graphs.report(*sums))
        self.state = dict(zip(self.state, results, strict=False))
        return results[len(self.state) :]


def create_process(factory: Any, value_type: Any) -> Any:
    """Returns a TFF factory's aggregation process. If it takes weights, they are float32."""
    if isinstance(factory, tff.aggregators.WeightedAggregationFactory):
        return factory.create(value_type, tff.TensorType(np.float32))
    return factory.create(value_type)


def next_of(process: Any, state: Any, value: Any, weight: Any) -> Any:
    """Returns the output of `process.next`, which gets `weight` only if it is weighted."""
    return process.next(state, value, weight) if process.is_weighted else process.next(state, value)
