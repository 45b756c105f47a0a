"""Any TFF aggregation factory, which takes clients one by one through its own graphs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.fl.engine.clipping import Clipping
from filmfed.fl.engine.partial_sums import PartialSum, Summation
from filmfed.fl.tff_bridge.aggregation import Aggregation, StreamedProcess
from filmfed.fl.tff_bridge.map_reduce import MapReduceGraphs
from filmfed.fl.tff_bridge.optimizer import ordered_specs
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.runs.checkpoints import Arrays


@dataclasses.dataclass(frozen=True)
class MapReduceSum(Summation):
    """The clients' half of a TFF aggregation process, which runs its own graphs."""

    graphs: MapReduceGraphs

    compiles = False

    def zeros(self) -> list[tf.Tensor]:
        """Returns the process's empty accumulator."""
        return self.graphs.zero()

    def sums(
        self,
        messages: Tensors,
        clipping: Clipping,
        examples: tf.Tensor,
        keys: tf.Tensor,
        for_aggregator: list[tf.Tensor],
    ) -> list[tf.Tensor]:
        """Returns the accumulator of these clients, each weighted by its examples."""

        def add_client(total: list[tf.Tensor], row: tf.Tensor) -> list[tf.Tensor]:
            scale = clipping.scales[row]
            screened = [tf.math.multiply_no_nan(x[row], scale) for x in tf.nest.flatten(messages)]
            work = self.graphs.work(*screened, examples[row], *for_aggregator)
            return self.graphs.accumulate(*total, *work)

        # The loop stays inside one graph, where a client costs no call from Python.
        return tf.foldl(add_client, tf.where(examples >= 0)[:, 0], self.zeros())

    def add_sums(self, left: list[tf.Tensor], right: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the two accumulators merged."""
        return self.graphs.merge(*left, *right)


class UsersAggregation(Aggregation):
    """The server's half of a user's own TFF aggregation factory."""

    def __init__(self, factory: Any, message: Layout) -> None:
        self.factory = factory
        self._names = sorted(message.specs)
        self._process = StreamedProcess(factory, ordered_specs(message.specs))
        self.summation = MapReduceSum(self._process.graphs)

    def broadcast(self) -> list[tf.Tensor]:
        """Returns what the process sends to its clients."""
        with tf.device(HOST):
            return self._process.graphs.prepare(*self._process.state.values())

    def release(self, total: PartialSum) -> Tensors:
        """Returns the process's result, and advances its state."""
        with tf.device(HOST):
            return dict(zip(self._names, self._process.release(total.sums), strict=True))

    def state(self) -> Arrays:
        """Returns the state without its strings, which only name TF Privacy's classes."""
        return {path: x.numpy() for path, x in self._process.state.items() if x.dtype != tf.string}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads those of the arrays of `state` that are present."""
        state = self._process.state
        state |= {path: tf.constant(arrays[path]) for path in state if path in arrays}
