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
    graphs: MapReduceGraphs

    compiles = False

    def zeros(self) -> list[tf.Tensor]:
        return self.graphs.zero()

    def sums(
        self,
        messages: Tensors,
        clipping: Clipping,
        examples: tf.Tensor,
        keys: tf.Tensor,
        for_aggregator: list[tf.Tensor],
    ) -> list[tf.Tensor]:
        def add_client(total: list[tf.Tensor], row: tf.Tensor) -> list[tf.Tensor]:
            scale = clipping.scales[row]
            screened = [tf.math.multiply_no_nan(x[row], scale) for x in tf.nest.flatten(messages)]
            work = self.graphs.work(*screened, examples[row], *for_aggregator)
            return self.graphs.accumulate(*total, *work)

        # The loop stays inside one graph, where a client costs no call from Python.
        return tf.foldl(add_client, tf.where(examples >= 0)[:, 0], self.zeros())

    def add_sums(self, left: list[tf.Tensor], right: list[tf.Tensor]) -> list[tf.Tensor]:
        return self.graphs.merge(*left, *right)


class UsersAggregation(Aggregation):
    def __init__(self, factory: Any, message: Layout) -> None:
        self._names = sorted(message.specs)
        self._process = StreamedProcess(factory, ordered_specs(message.specs))
        self.summation = MapReduceSum(self._process.graphs)

    def broadcast(self) -> list[tf.Tensor]:
        with tf.device(HOST):
            return self._process.graphs.prepare(*self._process.state.values())

    def release(self, total: PartialSum) -> Tensors:
        with tf.device(HOST):
            return dict(zip(self._names, self._process.release(total.sums), strict=True))

    def state(self) -> Arrays:
        """Without its strings, which only name TF Privacy's classes."""
        return {path: x.numpy() for path, x in self._process.state.items() if x.dtype != tf.string}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        state = self._process.state
        state |= {path: tf.constant(arrays[path]) for path in state if path in arrays}
