"""The server of a run: its state, and the pieces of its computation that advance it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.fl.server_computation import build_server
from filmfed.fl.summing import PartialSum, Summer
from filmfed.fl.tff_runtime import initial_state, leaves, map_reduce_pieces
from filmfed.models.gradients import Tensors
from filmfed.models.store import Weights


class Server:
    """Tensors go by their paths in the TFF structures, such as "weights/head.bias"."""

    def __init__(self, weights: Weights, aggregator: Any, optimizer: Any) -> None:
        # Pretrained values are set afterwards, which keeps them out of TFF's graphs.
        self.shapes = {name: value.shape for name, value in weights.items()}
        computations = build_server(self.shapes, aggregator, optimizer)
        self.pieces = map_reduce_pieces(computations.next)
        self.summer = Summer(self.pieces.summing, self.shapes)
        state_type, output_type = computations.next.type_signature.result
        self._output_paths = [path for path, _ in leaves(output_type)]
        paths = [path for path, _ in leaves(state_type)]
        self._state = dict(zip(paths, initial_state(computations.initialize), strict=True))
        self.restore({f"weights/{name}": value for name, value in weights.items()})

    @property
    def weights(self) -> Tensors:
        return under("weights/", self._state)

    @property
    def clip(self) -> float | None:
        """The bound on updates in the coming round, if the aggregator has one."""
        names = ("sum_state/l2_norm_clip", "numerator_state/l2_norm_clip", "clip_value")
        found = (self._state[path] for name in names for path in self._state if path.endswith(name))
        return next((float(value) for value in found), None)

    def broadcast(self) -> list[tf.Tensor]:
        """What the aggregator tells each client, such as the clip."""
        return self.pieces.prepare(*self._state.values())

    def update(self, total: PartialSum) -> Tensors:
        """Adds the noise, once, and steps the optimizer. Returns the metrics and the aggregate."""
        results = self.pieces.update(*self._state.values(), *self.pieces.report(*total))
        count = len(self._state)
        self._state = dict(zip(self._state, results[:count], strict=True))
        return dict(zip(self._output_paths, results[count:], strict=True))

    def state(self) -> dict[str, np.ndarray]:
        """Without its strings, which only name TF Privacy's classes."""
        return {path: t.numpy() for path, t in self._state.items() if t.dtype != tf.string}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if unknown := set(arrays) - set(self._state):
            raise InputError(
                f"The checkpoint holds {min(unknown)}, so it had another aggregator or optimizer."
            )
        self._state |= {path: tf.constant(value) for path, value in arrays.items()}


def under(prefix: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        path.removeprefix(prefix): value
        for path, value in tensors.items()
        if path.startswith(prefix)
    }
