"""TFF's computations, run in this process.

TFF's stock executor is a separate program that cannot use a GPU, listens on every interface and
can outlive Python. Importing this module puts `InProcessContext` in its place.
"""

import collections
import re
from collections.abc import Callable
from typing import Any

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.fl.tff_bridge.interpreter import Interpreter
from filmfed.fl.tff_bridge.runtime import map_reduce_graphs, tff
from filmfed.fl.tff_bridge.values import as_python, from_python, to_python

__all__ = ["InProcessContext", "tff"]

_MOST_KEPT = 8  # A graph may hold a whole backbone.


class InProcessContext(tff.framework.SyncContext):
    """Runs TFF's computations without a worker or a socket."""

    def __init__(self) -> None:
        # By identity, since hashing a computation serializes it. Holding it keeps its id its own.
        self._compiled: collections.OrderedDict[int, tuple[Any, Callable[[Any], Any]]]
        self._compiled = collections.OrderedDict()

    def invoke(self, comp: Any, arg: Any) -> Any:
        """Returns the computation's result for this argument, in NumPy values."""
        if id(comp) not in self._compiled:
            self._compiled[id(comp)] = comp, _streamed(comp) or _interpreted(comp)
        self._compiled.move_to_end(id(comp))
        if len(self._compiled) > _MOST_KEPT:
            self._compiled.popitem(last=False)
        try:
            return self._compiled[id(comp)][1](arg)
        except tf.errors.InvalidArgumentError as error:  # What a callback's error becomes.
            if refusal := re.search(r"InputError: (.*)", error.message):
                raise InputError(refusal[1]) from None
            raise


def _streamed(comp: Any) -> Callable[[Any], Any] | None:
    """Returns a round that holds one client at a time, or None if it has no MapReduce form."""
    parameter, result = comp.type_signature.parameter, comp.type_signature.result
    if (_placements(parameter), _placements(result)) != (
        [tff.SERVER, tff.CLIENTS],
        [tff.SERVER, tff.SERVER],
    ):
        return None
    try:
        graphs = map_reduce_graphs(comp)
    except (TypeError, ValueError):  # Such as for a broadcast that depends on a sum.
        return None

    def run_round(arg: Any) -> Any:
        state = tf.nest.flatten(_checked(arg[0], parameter[0]))
        broadcast, total = graphs.prepare(*state), graphs.zero()
        for client in arg[1]:
            data = tf.nest.flatten(_checked(client, parameter[1].member))
            total = graphs.accumulate(*total, *graphs.work(*data, *broadcast))
        return as_python(graphs.update(*state, *graphs.report(*total)), result)

    return run_round


def _interpreted(comp: Any) -> Callable[[Any], Any]:
    parameter, result = comp.type_signature.parameter, comp.type_signature.result
    run = Interpreter(comp)
    return lambda arg: to_python(
        run(None if parameter is None else _checked(arg, parameter)), result
    )


def _placements(type_spec: Any) -> list[Any]:
    elements = type_spec if isinstance(type_spec, tff.StructType) else ()
    return [getattr(element, "placement", None) for element in elements]


def _checked(value: Any, type_spec: Any) -> Any:
    try:
        return from_python(value, type_spec)
    except InputError:
        raise
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"The computation needs a value of type {type_spec}. {error}") from None


tff.framework.set_default_context(InProcessContext())
