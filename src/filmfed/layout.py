"""Nested tensors as one vector, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf


class Layout:
    """Where each tensor of a nested structure lies in a vector. Dicts go in order of their keys.

    Args:
      template: Arrays, tensors or `tf.TensorSpec`s, of which only the shapes count.
    """

    def __init__(self, template: Any) -> None:
        self.specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape), template)
        self._shapes = [spec.shape for spec in tf.nest.flatten(self.specs)]
        self._sizes = [shape.num_elements() for shape in self._shapes]
        self.size: int = sum(self._sizes)

    def join(self, nested: Any) -> tf.Tensor:
        """Returns the nested tensors as one vector, [size]."""
        return tf.concat([tf.reshape(part, [-1]) for part in tf.nest.flatten(nested)], 0)

    def join_rows(self, nested: Any) -> tf.Tensor:
        """Returns nested tensors that have a leading axis as one matrix, [rows, size]."""
        parts = zip(tf.nest.flatten(nested), self._sizes, strict=True)
        return tf.concat([tf.reshape(part, [-1, size]) for part, size in parts], 1)

    def split(self, values: tf.Tensor) -> Any:
        """Returns the nested tensors of a vector, or those of [rows, size] with a leading axis."""
        rows = [-1] * (values.shape.rank - 1)
        parts = tf.split(values, self._sizes, -1) if self._sizes else []
        pairs = zip(parts, self._shapes, strict=True)
        return self._nested([tf.reshape(part, [*rows, *shape]) for part, shape in pairs])

    def join_arrays(self, nested: Any) -> np.ndarray:
        """Does what `join` does in NumPy, which is faster outside a graph."""
        return np.concatenate([np.ravel(part) for part in tf.nest.flatten(nested)])

    def split_array(self, values: np.ndarray) -> Any:
        """Does what `split` does in NumPy."""
        parts = np.split(values, np.cumsum(self._sizes), -1)[:-1]
        pairs = zip(parts, self._shapes, strict=True)
        return self._nested([part.reshape((*values.shape[:-1], *shape)) for part, shape in pairs])

    def specs_with_rows(self, rows: int | None) -> Any:
        """Returns the tensors' specs with a leading axis of this length, which may be None."""
        return self._nested([tf.TensorSpec([rows, *shape]) for shape in self._shapes])

    def zeros(self, *rows: int | tf.Tensor) -> Any:
        """Returns the nested tensors as zeros, with any leading axes of these lengths."""
        return self._nested([tf.zeros([*rows, *shape]) for shape in self._shapes])

    def _nested(self, parts: Sequence[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.specs, parts)
