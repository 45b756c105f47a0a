"""Compiled functions that are cheap to call."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from filmfed.backend import tf
from filmfed.devices.placement import Placement


def call_flat(traced: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """Calls a concrete function without matching its signature, which may take longer."""
    return traced._call_flat(list(tensors), traced.captured_inputs)


class FlatFunction:
    """A traced function that is cheap to call, since it passes its arguments as a flat list.

    The arguments must have the types of `signature`. Under XLA, or without a signature, it traces
    once for each set of shapes. Without a placement, it is never compiled by XLA. With `trains`,
    the placement counts what it compiles.
    """

    def __init__(
        self,
        placement: Placement | None,
        function: Callable[..., Any],
        signature: Any = None,
        *,
        trains: bool = False,
    ) -> None:
        self._xla = placement.xla if placement else False
        self._function = function
        self._signature = None if self._xla else signature
        self._programs = placement.training_programs if placement and self._xla and trains else []
        self._traced: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        flat = tf.nest.flatten(arguments)
        tensors = [
            each if isinstance(each, tf.Tensor) else tf.convert_to_tensor(each) for each in flat
        ]
        # `shape` would take longer than all the rest of a call.
        key = None if self._signature else tuple(each._shape_tuple() for each in tensors)
        with self._lock:
            if key not in self._traced:
                specs = [tf.TensorSpec(each.shape, each.dtype) for each in tensors]
                signature = self._signature or tf.nest.pack_sequence_as(arguments, specs)
                self._traced[key] = self._trace(signature)
        return call_flat(self._traced[key], tensors)

    def _trace(self, signature: Any) -> Callable[..., Any]:
        def nested(*tensors: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(signature, tensors))

        compiled = tf.function(nested, jit_compile=self._xla, autograph=False)
        traced = compiled.get_concrete_function(*tf.nest.flatten(signature))
        self._programs.append(traced.name.decode())
        return traced
