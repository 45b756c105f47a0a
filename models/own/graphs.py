"""A traced function as a graph without variables, which needs none of the code that made it."""

import base64
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from filmfed.backend import tf
from filmfed.files import digest
from filmfed.models.purity import refuse_state

# isort: split
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_v2_as_graph,
)


def frozen_graph(traced: Any) -> tuple[tf.compat.v1.GraphDef, list[str], list[str]]:
    """Returns a concrete function's graph with constant weights, and its input and output names."""
    frozen, graph = convert_variables_to_constants_v2_as_graph(
        traced, lower_control_flow=False, aggressive_inlining=True
    )
    for node in graph.node:
        node.device = ""
        node.attr.pop("_gradient_op_type", None)  # It names a function of this process.
    return graph, [each.name for each in frozen.inputs], [each.name for each in frozen.outputs]


@dataclasses.dataclass(frozen=True)
class PureGraph:
    """A function of some inputs and of named weights. Every field is one that JSON holds.

    Attributes:
      encoded: A `GraphDef`, in base 64.
      inputs: The names of its input tensors.
      outputs: The names of its output tensors.
      weights: For each weight that it reads, the name of the placeholder.
    """

    encoded: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Mapping[str, str]

    @classmethod
    def of(cls, traced: Any, names: Sequence[str | None]) -> Self:
        """Returns the graph of a concrete function, with placeholders for its named weights.

        `names` has an entry for each tensor that `traced` captured. None leaves that one a
        constant.
        """
        graph, inputs, outputs = frozen_graph(traced)
        nodes = {node.name: node for node in graph.node}
        weights = {}
        for name, capture in zip(names, traced.graph.internal_captures, strict=True):
            if name and (node := nodes.get(capture.op.name)):
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
                del node.attr["value"]
                weights[name] = node.name
        return cls(base64.b64encode(graph.SerializeToString()).decode(), inputs, outputs, weights)

    def function(self) -> Callable[[Sequence[tf.Tensor], Mapping[str, tf.Tensor]], list[tf.Tensor]]:
        """Returns a function from inputs and weights to outputs. No gradient flows through it."""
        graph = tf.compat.v1.GraphDef.FromString(base64.b64decode(self.encoded))
        refuse_state(graph, "The stored model")  # A file from elsewhere must not write to disk.

        @functools.partial(tf.function, autograph=False)
        def imported(tensors: dict[str, tf.Tensor]) -> list[tf.Tensor]:
            return tf.graph_util.import_graph_def(graph, tensors, list(self.outputs))

        def call(inputs: Sequence[tf.Tensor], weights: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
            tensors = dict(zip(self.inputs, inputs, strict=True))
            tensors |= {f"{node}:0": weights[name] for name, node in self.weights.items()}
            return imported({name: tf.stop_gradient(value) for name, value in tensors.items()})

        return call


def structure_digest(graph: tf.compat.v1.GraphDef) -> str:
    """Returns a digest of what a graph computes, without the names, which vary by process."""
    functions = {function.signature.name: function for function in graph.library.function}

    @functools.cache
    def of_function(name: str) -> str:
        signature = functions[name].signature
        results = [functions[name].ret[output.name] for output in signature.output_arg]
        return of_nodes(functions[name].node_def, signature.input_arg, results)

    def of_attribute(value: Any) -> object:
        if called := [each.name for each in (value.func, *value.list.func) if each.name]:
            return list(map(of_function, called))
        return value.SerializeToString(deterministic=True)

    def of_nodes(nodes: Any, arguments: Any = (), results: Sequence[str] = ()) -> str:
        places = {each.name: str(place) for place, each in enumerate([*arguments, *nodes])}

        def renamed(tensors: Sequence[str]) -> list[str]:
            data = [name for name in tensors if not name.startswith("^")]
            return [re.sub(r"^[^:]+", lambda name: places[name[0]], each) for each in data]

        described = [
            (
                of_function(node.op) if node.op in functions else node.op,
                renamed(node.input),
                [(key, of_attribute(node.attr[key])) for key in sorted(node.attr) if key[0] != "_"],
            )
            for node in nodes
            if node.op != "Assert" and node.attr.get("dtype") != _STRING  # Messages hold names.
        ]
        return digest(described, renamed(results))

    return of_nodes(graph.node)


_STRING = tf.compat.v1.AttrValue(type=tf.string.as_datatype_enum)
