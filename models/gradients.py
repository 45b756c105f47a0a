"""Batches of many groups, and their gradients in factored form."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf

Tensors = dict[str, tf.Tensor]


class Batch(NamedTuple):
    """Examples of several groups (clients, models), which pass through a backbone together.

    Attributes:
      inputs: [examples, ...] or what a feed gives. Any padding comes after the last group.
      labels: [examples] or [examples, classes].
      owners: [examples], the group of each.
      layout: [groups, slots], the example in each slot of each group, or -1 for an empty one.
    """

    inputs: Any
    labels: tf.Tensor
    owners: tf.Tensor
    layout: tf.Tensor

    @classmethod
    def of(
        cls, inputs: Any, labels: np.ndarray, counts: np.ndarray, slots: int | None = None
    ) -> "Batch":
        """Returns a batch whose first `counts[0]` examples are group 0's, and so on.

        Counts may be zero. Each group gets `slots` slots, by default as many as the largest needs.
        """
        places = np.arange(slots or max(1, int(counts.max())))
        starts = np.cumsum(counts) - counts
        layout = np.where(places < counts[:, None], starts[:, None] + places, -1)
        owners = np.zeros(len(labels), np.int32)
        owners[: counts.sum()] = np.repeat(np.arange(len(counts)), counts)
        return cls(inputs, labels.astype(np.int32), owners, layout.astype(np.int32))

    @classmethod
    def packed(cls, inputs: Any, labels: tf.Tensor, counts: tf.Tensor, slots: int) -> "Batch":
        """Returns what `of` does, inside a compiled step, for groups of up to `slots` examples."""
        size = labels.shape[0]
        stops = tf.cumsum(counts)[:, None]
        places = tf.range(min(slots, size))
        layout = tf.where(places < counts[:, None], stops - counts[:, None] + places, -1)
        owners = tf.reduce_sum(tf.cast(tf.range(size) >= stops, tf.int32), 0)
        return cls(inputs, tf.cast(labels, tf.int32), owners % counts.shape[0], layout)

    def by_group(self, values: tf.Tensor) -> tf.Tensor:
        """Returns values [examples, ...] as [groups, slots, ...], with zeros in empty slots."""
        margins = [[1, 0]] + [[0, 0]] * (values.shape.rank - 1)
        return tf.gather(tf.pad(values, margins), self.layout + 1)

    def filled(self) -> tf.Tensor:
        """Returns float32 [groups, slots]: 1 where a slot holds an example, and 0 elsewhere."""
        return tf.cast(self.layout >= 0, tf.float32)


class Gradients(NamedTuple):
    """The gradient of each example's loss, without the outer products of dense layers.

    Attributes:
      loss: Each example's loss, [groups, slots].
      errors: By weight, [groups, slots, ...]. For most weights this is the gradient itself. Under
        All, the backbone's gradients come summed in a single slot.
      inputs: By dense kernel, [groups, slots, width]. An example's gradient is the outer product
        of these with its errors.
    """

    loss: tf.Tensor
    errors: Tensors
    inputs: Tensors

    def summed(self) -> Tensors:
        """Returns the sum of each group's gradients, [groups, ...] for each weight."""
        return {name: self._summed(name) for name in self.errors}

    def _summed(self, name: str) -> tf.Tensor:
        errors = self.errors[name]
        if name in self.inputs:
            return tf.matmul(self.inputs[name], errors, transpose_a=True)
        return tf.squeeze(errors, 1) if errors.shape[1] == 1 else tf.reduce_sum(errors, 1)

    def example_norms(self) -> Tensors:
        """Returns the L2 norm of each example's gradient, [groups, slots] for each weight."""
        norms = {name: _norms(errors, 2) for name, errors in self.errors.items()}
        for name, inputs in self.inputs.items():
            # Errors whose squares underflow still count beside huge inputs.
            norms[name] = (norms[name] + 1e-16) * _norms(inputs, 2)
        return norms

    def group_norms(self) -> Tensors:
        """Returns the L2 norms of `summed()`, [groups] for each weight.

        A dense kernel's comes from Gram matrices, so that its gradient need not be built.
        """
        norms = {}
        for name, errors in self.errors.items():
            if name in self.inputs:
                inputs = self.inputs[name]
                grams = [tf.matmul(factor, factor, transpose_b=True) for factor in (inputs, errors)]
                norms[name] = tf.sqrt(tf.abs(tf.reduce_sum(grams[0] * grams[1], [1, 2])))
            else:
                norms[name] = _norms(self._summed(name), 1)
        return norms

    def scaled(self, factors: Tensors) -> "Gradients":
        """Returns each weight's gradients times its factors, [groups] or [groups, slots]."""
        errors = {
            name: value * leading(factors[name], value) for name, value in self.errors.items()
        }
        return self._replace(errors=errors)

    @staticmethod
    def joined(parts: Sequence["Gradients"]) -> "Gradients":
        """Returns the same groups over the examples of all parts. Only group sums stay valid."""
        if len(parts) == 1:
            return parts[0]
        errors = {
            name: tf.concat([part.errors[name] for part in parts], 1)
            if name in parts[0].inputs
            else functools.reduce(tf.add, (part._summed(name) for part in parts))[:, None]
            for name in parts[0].errors
        }
        inputs = {name: tf.concat([p.inputs[name] for p in parts], 1) for name in parts[0].inputs}
        return Gradients(tf.concat([part.loss for part in parts], 1), errors, inputs)


def leading(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Returns `values` with axes appended, to broadcast against the leading axes of `like`."""
    if values.shape.is_fully_defined():
        return tf.reshape(values, [*values.shape, *[1] * (like.shape.rank - values.shape.rank)])
    ones = tf.ones([like.shape.rank - values.shape.rank], tf.int32)
    return tf.reshape(values, tf.concat([tf.shape(values), ones], 0))


def _norms(values: tf.Tensor, kept_axes: int) -> tf.Tensor:
    return tf.math.reduce_euclidean_norm(values, list(range(kept_axes, values.shape.rank)))
