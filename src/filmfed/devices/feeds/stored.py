"""Examples as a device stores them, and how a step turns them into a model's inputs.

Resizing is by Pillow's arithmetic, in integers, so a device shows the pixels that the host would.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.imagesets.pixels import enlarged_side

_FRACTION_BITS = 22


class ByPass(NamedTuple):
    """Part of a plan for many passes: a tensor with one entry for each."""

    values: tf.Tensor

    @classmethod
    def of(cls, array: np.ndarray) -> "ByPass":
        """Returns the array on the current device, as uint8 or int64: int32 stays on the host."""
        return cls(tf.identity(array if array.dtype == np.uint8 else array.astype(np.int64)))


def map_plan(convert: Callable[[tf.Tensor], Any], plan: Any) -> Any:
    """Returns nested tuples with each `ByPass` replaced by what `convert` makes of its values."""
    if isinstance(plan, ByPass):
        return convert(plan.values)
    if not isinstance(plan, tuple):
        return plan
    parts = [map_plan(convert, part) for part in plan]
    return tuple(parts) if type(plan) is tuple else type(plan)(*parts)


def at_pass(plan: Any, index: int | tf.Tensor) -> Any:
    """Returns the inputs of the pass `index`, from a plan for many passes."""
    return map_plan(lambda values: values[index], plan)


class Rows(NamedTuple):
    """A batch that a step has yet to gather from a table of all examples."""

    table: tf.Tensor
    indices: tf.Tensor


def gathered(batch: tf.Tensor | Rows) -> tf.Tensor:
    """Returns the batch as a tensor, and gathers it from its table if it is `Rows`."""
    return tf.gather(batch.table, batch.indices) if isinstance(batch, Rows) else batch


class StoredPixels(NamedTuple):
    """A batch of images that a step has yet to bring to the model's size.

    Attributes:
      pixels: uint8 [images, height, width, 3].
      views: [images, 4] from `draw_views`, or () without augmentation.
    """

    pixels: tf.Tensor | Rows
    views: tf.Tensor | tuple[()] = ()


def shown(images: tf.Tensor | StoredPixels, size: int) -> tf.Tensor:
    """Returns the images as the model sees them, uint8 [images, size, size, 3].

    Stored pixels are resized and augmented. A plain tensor is returned as it is.
    """
    if not isinstance(images, StoredPixels):
        return images
    side = size
    rows = columns = tf.range(size)
    if not isinstance(images.views, tuple):
        top, left, down, across = tf.split(tf.cast(images.views, tf.int32), 4, axis=1)
        side = enlarged_side(size)
        columns = left + tf.where(across > 0, size - 1 - columns, columns)
        rows = top + tf.where(down > 0, size - 1 - rows, rows)
    return _resampled(_resampled(gathered(images.pixels), 2, side, columns), 1, side, rows)


def _resampled(pixels: tf.Tensor, axis: int, side: int, places: tf.Tensor) -> tf.Tensor:
    """Resizes one axis to `side`, and keeps `places` of it: the same, or each image's own."""
    if pixels.shape[axis] == side and places.shape.rank == 1:
        return pixels
    shape = [-1, 1, 1, 1]
    shape[axis] = places.shape[-1]
    total = 1 << (_FRACTION_BITS - 1)
    for sources, weights in zip(*_bilinear_taps(pixels.shape[axis], side), strict=True):
        indices = tf.gather(sources, places)
        picked = tf.gather(pixels, indices, axis=axis, batch_dims=places.shape.rank - 1)
        total += tf.cast(picked, tf.int32) * tf.reshape(tf.gather(weights, places), shape)
    return tf.cast(tf.minimum(tf.bitwise.right_shift(total, _FRACTION_BITS), 255), tf.uint8)


def _bilinear_taps(length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the source pixels of each new one and their fixed-point weights, as [taps, side]."""
    scale = length / side
    distances = np.arange(length) + 0.5 - (np.arange(side)[:, None] + 0.5) * scale
    weights = np.maximum(1 - np.abs(distances) / max(scale, 1), 0)
    weights = (weights / weights.sum(1, keepdims=True) * 2**_FRACTION_BITS + 0.5).astype(np.int32)
    taps = np.count_nonzero(weights, axis=1).max()
    sources = np.argsort(weights == 0, axis=1, kind="stable")[:, :taps]
    return sources.T.astype(np.int32), np.take_along_axis(weights, sources, 1).T
