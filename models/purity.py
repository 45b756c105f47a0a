"""Two tests of a user's function, on made-up data: it keeps no state, and mixes no examples."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.keys import generator

# isort: split
from tensorflow.python.framework import op_def_registry

# Of the operations that TensorFlow calls stateful, those that only read or only call others.
_HARMLESS = {
    "Assert",
    "Case",
    "CheckNumerics",
    "If",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "StatefulPartitionedCall",
    "VarIsInitializedOp",
    "VariableShape",
    "While",
}
# Fractions of a result's norm that rounding may explain. A GPU picks its kernels by the shape.
_ROUNDING, _ROUNDING_ACROSS_SHAPES = 1e-4, 1e-2


def nodes_of(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """Returns a graph's nodes, with those of every function that it calls."""
    inner = (node for function in graph.library.function for node in function.node_def)
    return [*graph.node, *inner]


def operations(graph: tf.compat.v1.GraphDef) -> set[str]:
    """Returns the names of the operations in a graph and in the functions that it calls."""
    return {node.op for node in nodes_of(graph)}


def is_stateful(operation: str) -> bool:
    """Returns whether an operation may write anything, draw at random or call Python."""
    if operation in _HARMLESS:
        return False
    definition = op_def_registry.get(operation)  # None for a call of an inner function.
    return "PyFunc" in operation or (definition is not None and definition.is_stateful)


def refuse_state(graph: tf.compat.v1.GraphDef, what: str) -> None:
    """Raises an `InputError` if the graph has a stateful operation. `what` names its source."""
    if found := sorted(filter(is_stateful, operations(graph))):
        raise InputError(
            f"{what} keeps state, draws at random or calls Python ({', '.join(found)}), which "
            "would void the guarantee. Take out counters, printing and Python calls, and do not "
            "force `training=True` on dropout or batch normalization."
        )


def made_up_images(size: int) -> np.ndarray:
    """Returns uint8 [5, size, size, 3]: three images of noise, a white one and a black one."""
    images = generator(0, "probe").integers(256, size=(5, size, size, 3), dtype=np.uint8)
    images[3], images[4] = 255, 0
    return images


def mixes_examples(
    results: Callable[[Sequence[int]], Any], count: int = 5, *, may_take_one: bool = False
) -> bool:
    """Returns whether a function's result for one example depends on others, or on past calls.

    It compares the results for example 0 alone, in different batches, and alone again.

    Args:
      results: Maps the indices of a batch's examples to a nest of tensors [examples, ...].
      count: The number of examples. The last two should be extreme ones.
      may_take_one: Whether the function may refuse batches of more than one.
    """

    def seen(*batch: int) -> np.ndarray:
        rows = [np.asarray(each)[batch.index(0)] for each in tf.nest.flatten(results(batch))]
        return np.concatenate([row.ravel() for row in rows])

    alone = seen(0)
    others = count - 3
    pairs = []
    refusals = (TypeError, ValueError, tf.errors.InvalidArgumentError) if may_take_one else ()
    with contextlib.suppress(*refusals):
        among = seen(0, *range(1, others + 1))
        pairs += [
            (alone, among, _ROUNDING_ACROSS_SHAPES),
            (among, seen(0, *[count - 2] * others), _ROUNDING),
            (among, seen(*[count - 1] * others, 0), _ROUNDING),
        ]
    results([count - 2])
    pairs.append((alone, seen(0), _ROUNDING))
    return not all(np.linalg.norm(a - b) <= error * np.linalg.norm(a) for a, b, error in pairs)


@contextlib.contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turns any error of a user's code into an `InputError` that names it as `what`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = next((line for line in str(error).splitlines() if line.strip()), "")
        raise InputError(
            f"{what} failed on made-up data, in a TensorFlow graph: "
            f"{type(error).__name__}: {reason.strip()}"
        ) from error
