"""TensorFlow Federated, and its computations as plain graphs. Import `tff` from here alone."""

import atexit
from typing import Any

from filmfed.backend import tf
from filmfed.bundled import import_tff
from filmfed.errors import InputError
from filmfed.fl.tff_bridge.map_reduce import Graph, MapReduceGraphs

tff = import_tff()
# The destructor of TFF's stock context prints an error if it runs while Python shuts down.
atexit.register(tff.test.set_no_default_context)

__all__ = ["cannot_run", "graph_of", "initial_state", "map_reduce_graphs", "tff"]

_NO_GRAPPLER = tf.compat.v1.ConfigProto()  # TensorFlow optimises each graph when it first runs.
_NO_GRAPPLER.graph_options.rewrite_options.disable_meta_optimizer = True


def cannot_run(what: str) -> InputError:
    """Returns the error for a part of TFF that does not run in this process."""
    return InputError(
        f"filmfed runs TFF in your own process, where {what} cannot run. What can: TensorFlow "
        "computations, the sequence operators, and federated_aggregate, _broadcast, _eval, _map, "
        "_max, _mean, _min, _sum, _value and _zip."
    )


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
        raise cannot_run("a secure sum")
    return MapReduceGraphs(*(graph_of(getattr(form, name)) for name in MapReduceGraphs._fields))


def initial_state(initialize: Any) -> list[tf.Tensor]:
    """Runs a process's `initialize` computation, and returns the state's tensors."""
    unplaced = tff.backends.mapreduce.get_state_initialization_computation(initialize, _NO_GRAPPLER)
    return graph_of(unplaced)()
