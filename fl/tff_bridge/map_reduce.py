"""The plain TensorFlow graphs of a federated computation. They run without TFF, on any device."""

import dataclasses
import functools
from typing import Any, NamedTuple

from filmfed.backend import tf
from filmfed.devices.flat_function import call_flat


@dataclasses.dataclass(frozen=True)
class Graph:
    """A serialised graph, callable on a flat list of tensors."""

    graph: bytes
    inputs: list[str]
    outputs: list[str]
    initialize_op: str = ""

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        return list(call_flat(self._function, tensors)) if self.outputs else []

    @property
    def input_specs(self) -> list[tf.TensorSpec]:
        """The shape and dtype of each tensor that the graph takes."""
        inputs = self._function.inputs[: len(self.inputs)]
        return [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]

    @functools.cached_property
    def _function(self) -> Any:
        graph_def = tf.compat.v1.GraphDef.FromString(self.graph)
        if self.initialize_op:
            _order_after(graph_def, self.initialize_op)
        with tf.init_scope():
            imported = tf.compat.v1.wrap_function(
                lambda: tf.graph_util.import_graph_def(graph_def, name=""), []
            )
            find = imported.graph.as_graph_element
            return imported.prune([*map(find, self.inputs)], [*map(find, self.outputs)])

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the graph, and build their own function from it."""
        return Graph, dataclasses.astuple(self)


def _order_after(graph_def: tf.compat.v1.GraphDef, initializer: str) -> None:
    """Makes a graph that owns variables initialise them before anything else touches them."""
    inputs = {
        node.name: [name.lstrip("^").partition(":")[0] for name in node.input]
        for node in graph_def.node
    }
    needed, pending = set(), [initializer]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += inputs[name]
    for node in graph_def.node:
        if node.name not in needed and node.input:
            node.input.append(f"^{initializer}")


class MapReduceGraphs(NamedTuple):
    """TFF's MapReduce form of one round."""

    prepare: Graph
    work: Graph
    zero: Graph
    accumulate: Graph
    merge: Graph
    report: Graph
    update: Graph
