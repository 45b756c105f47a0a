"""Evaluates any simple TFF computation node by node, with all clients' values in memory."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.fl.tff_bridge.map_reduce import Graph
from filmfed.fl.tff_bridge.runtime import cannot_run, graph_of, tff
from filmfed.fl.tff_bridge.values import elements_of, from_python, leaves, nested, sequence_of

_nodes = tff.framework


class Interpreter:
    """A computation as a function of tensors, in the form that `values.py` describes."""

    def __init__(self, computation: Any) -> None:
        # This writes sums, means, minima and maxima as `federated_aggregate`.
        self._root, _ = tff.tensorflow.replace_intrinsics_with_bodies(
            computation.to_building_block()
        )
        self._graphs: dict[int, Graph] = {}

    def __call__(self, argument: Any) -> Any:
        counts = set(_counts_of_clients(argument))
        if len(counts) > 1:
            raise InputError(f"The arguments have different numbers of clients: {sorted(counts)}.")
        return self._value(self._root, {}, max(counts, default=0))(argument)

    def _value(self, node: Any, names: Mapping[str, Any], clients: int) -> Any:
        """Returns a node's value. That of a function takes one argument, which may be None."""
        value = functools.partial(self._value, names=names, clients=clients)
        match node:
            case _nodes.Literal():
                return from_python(node.value, node.type_signature)
            case _nodes.Reference():
                return names[node.name]
            case _nodes.Struct():
                return tuple(map(value, node))
            case _nodes.Selection():
                return value(node.source)[node.as_index()]
            case _nodes.Call():
                return value(node.function)(None if node.argument is None else value(node.argument))
            case _nodes.Lambda():
                return lambda x: value(node.result, names={**names, node.parameter_name: x})
            case _nodes.Block():
                for name, local in node.locals:
                    names = {**names, name: value(local, names=names)}
                return value(node.result, names=names)
            case _nodes.Intrinsic():
                return _operator(node, clients)
            case _nodes.CompiledComputation() if node.proto.HasField("tensorflow"):
                return functools.partial(self._run_graph, node)
        raise cannot_run("a computation that is not written in TensorFlow")

    def _run_graph(self, node: Any, argument: Any) -> Any:
        if id(node) not in self._graphs:
            self._graphs[id(node)] = graph_of(_nodes.ConcreteComputation.from_building_block(node))
        tensors = [] if argument is None else tf.nest.flatten(argument)
        return nested(self._graphs[id(node)](*tensors), node.type_signature.result)


def _counts_of_clients(value: Any) -> Iterator[int]:
    if isinstance(value, list):
        yield len(value)
    elif isinstance(value, tuple):
        for element in value:
            yield from _counts_of_clients(element)


def _operator(node: Any, clients: int) -> Callable[[Any], Any]:
    """Returns one of TFF's federated or sequence operators, for a round of so many clients."""
    parameter, result = node.type_signature.parameter, node.type_signature.result

    def by_client(value: Any) -> list[Any]:
        if isinstance(value, list):
            return value
        if isinstance(value, tuple) and value:
            return list(zip(*map(by_client, value), strict=True))
        return [value] * clients

    def fold(values: Any, zero: Any, add: Callable[[Any], Any]) -> Any:
        return functools.reduce(lambda total, x: add((total, x)), values, zero)

    def aggregate(arguments: Any) -> Any:
        values, zero, accumulate, _, report = arguments
        return report(fold(by_client(values), zero, accumulate))

    def sequence_sum(sequence: tf.Tensor) -> Any:
        specs = [kind for _, kind in leaves(result)]
        zero = nested([tf.zeros(kind.shape, kind.dtype) for kind in specs], result)
        return fold(
            elements_of(sequence, parameter), zero, lambda x: tf.nest.map_structure(tf.add, *x)
        )

    match node.uri:
        case "federated_broadcast" | "federated_zip_at_server":
            return lambda x: x
        case "federated_value_at_clients" | "federated_value_at_server":
            return lambda x: x
        case "federated_zip_at_clients":
            return by_client
        case "federated_apply" | "federated_map_all_equal":
            return lambda x: x[0](x[1])
        case "federated_map":
            return lambda x: list(map(x[0], by_client(x[1])))
        case "federated_eval_at_server":
            return lambda function: function(None)
        case "federated_eval_at_clients":
            return lambda function: [function(None) for _ in range(clients)]
        case "federated_aggregate":
            return aggregate
        case "sequence_map":
            return lambda x: sequence_of(list(map(x[0], elements_of(x[1], parameter[1]))), result)
        case "sequence_reduce":
            return lambda x: fold(elements_of(x[0], parameter[0]), x[1], x[2])
        case "sequence_sum":
            return sequence_sum
    raise cannot_run(node.uri)
