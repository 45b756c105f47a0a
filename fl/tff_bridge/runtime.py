"""TensorFlow Federated, with computations run in this process. Import `tff` from here alone.

TFF's stock executor is a separate program that cannot use a GPU, listens on every interface and
can outlive Python. Importing this module replaces it with the MapReduce runtime.
"""

import collections
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from filmfed.backend import tf
from filmfed.bundled import import_tff
from filmfed.errors import InputError
from filmfed.fl.tff_bridge.map_reduce import Graph, MapReduceGraphs

tff = import_tff()

__all__ = [
    "InProcessContext",
    "as_python",
    "graph_of",
    "initial_state",
    "leaves",
    "map_reduce_graphs",
    "tff",
]

_NO_GRAPPLER = tf.compat.v1.ConfigProto()  # TensorFlow optimises each graph when it first runs.
_NO_GRAPPLER.graph_options.rewrite_options.disable_meta_optimizer = True


def leaves(type_spec: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and type of each tensor, in the order in which graphs take them."""
    if isinstance(type_spec, tff.FederatedType):
        yield from leaves(type_spec.member, path)
    elif isinstance(type_spec, tff.StructType):
        for index, (name, element) in enumerate(tff.structure.iter_elements(type_spec)):
            yield from leaves(element, f"{path}/{name or index}".lstrip("/"))
    elif type_spec is not None:
        yield path, type_spec


def _tensor_names(binding: Any) -> list[str]:
    kind = binding.WhichOneof("binding")
    if kind == "struct":
        return [name for element in binding.struct.element for name in _tensor_names(element)]
    if kind == "sequence":
        return [binding.sequence.variant_tensor_name]
    return [binding.tensor.tensor_name] if kind else []


def graph_of(computation: Any) -> Graph:
    """Returns the graph of a `tff.tensorflow.computation`."""
    proto = tff.framework.serialize_computation(computation).tensorflow
    inputs = _tensor_names(proto.parameter)
    outputs = _tensor_names(proto.result)
    return Graph(proto.graph_def.value, inputs, outputs, proto.initialize_op)


def map_reduce_graphs(computation: Any) -> MapReduceGraphs:
    """Compiles a federated computation to MapReduce form, and returns its seven graphs."""
    form = tff.backends.mapreduce.get_map_reduce_form_for_computation(computation, _NO_GRAPPLER)
    if form.securely_aggregates_tensors:
        raise NotImplementedError("filmfed's runtime does not run secure sums.")
    return MapReduceGraphs(*(graph_of(getattr(form, name)) for name in MapReduceGraphs._fields))


def _initializer(initialize: Any) -> Graph:
    return graph_of(
        tff.backends.mapreduce.get_state_initialization_computation(initialize, _NO_GRAPPLER)
    )


def initial_state(initialize: Any) -> list[tf.Tensor]:
    """Runs a process's `initialize` computation, and returns the state's tensors."""
    return _initializer(initialize)()


def _flatten(value: Any, type_spec: Any) -> list[tf.Tensor]:
    if isinstance(type_spec, tff.FederatedType):
        return _flatten(value, type_spec.member)
    if isinstance(type_spec, tff.SequenceType):
        return [tf.data.experimental.to_variant(value)]
    if isinstance(type_spec, tff.TensorType):
        return [tf.convert_to_tensor(value, tf.as_dtype(type_spec.dtype))]
    flat = []
    for index, (name, element) in enumerate(tff.structure.iter_elements(type_spec)):
        if isinstance(value, Mapping):
            flat += _flatten(value[name], element)
        else:
            flat += _flatten(
                getattr(value, name) if attrs.has(type(value)) else value[index], element
            )
    return flat


def as_python(flat: Iterable[Any], type_spec: Any) -> Any:
    """Returns flat values, one for each tensor of a TFF type, in that type's containers."""
    member = type_spec.member if isinstance(type_spec, tff.FederatedType) else type_spec
    return tff.types.type_to_py_container(_unflatten(iter(flat), member), member)


def _unflatten(flat: Iterator[Any], type_spec: Any) -> Any:
    if isinstance(type_spec, tff.FederatedType):
        return _unflatten(flat, type_spec.member)
    if not isinstance(type_spec, tff.StructType):
        return next(flat)
    elements = tff.structure.iter_elements(type_spec)
    return tff.structure.Struct([(name, _unflatten(flat, element)) for name, element in elements])


class InProcessContext(tff.framework.SyncContext):  # type: ignore[name-defined]
    """Runs what a `LearningProcess` is made of, one client at a time."""

    def __init__(self) -> None:
        self._compiled: collections.OrderedDict[Any, Callable[[Any], list[tf.Tensor]]]
        self._compiled = collections.OrderedDict()

    def invoke(self, comp: Any, arg: Any) -> Any:
        """Returns the computation's result for this argument, in NumPy values."""
        if comp not in self._compiled:
            self._compiled[comp] = self._compile(comp)
        self._compiled.move_to_end(comp)
        if len(self._compiled) > 8:  # A graph may hold a whole backbone.
            self._compiled.popitem(last=False)
        try:
            results = [np.asarray(tensor)[()] for tensor in self._compiled[comp](arg)]
        except tf.errors.InvalidArgumentError as error:  # What a callback's error becomes.
            if refusal := re.search(r"InputError: (.*)", error.message):
                raise InputError(refusal[1]) from None
            raise
        return as_python(results, comp.type_signature.result)

    @staticmethod
    def _compile(comp: Any) -> Callable[[Any], list[tf.Tensor]]:
        parameter = comp.type_signature.parameter
        if tff.framework.serialize_computation(comp).HasField("tensorflow"):
            graph = graph_of(comp)
            return lambda arg: graph(*([] if parameter is None else _flatten(arg, parameter)))
        if parameter is None:
            initialize = _initializer(comp)
            return lambda arg: initialize()
        graphs = map_reduce_graphs(comp)

        def run_round(arg: Any) -> list[tf.Tensor]:
            state = _flatten(arg[0], parameter[0])
            broadcast, total = graphs.prepare(*state), graphs.zero()
            for client in arg[1]:
                work = graphs.work(*_flatten(client, parameter[1]), *broadcast)
                total = graphs.accumulate(*total, *work)
            return graphs.update(*state, *graphs.report(*total))

        return run_round


tff.framework.set_default_context(InProcessContext())
