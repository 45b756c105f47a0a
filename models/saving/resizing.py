"""Pillow's resizing as part of a graph, in operations that every runtime has."""

import math
from collections.abc import Callable

from filmfed.backend import tf

_LANCZOS_LOBES = 3.0


def resized(images: tf.Tensor, size: int, lanczos_size: int | None) -> tf.Tensor:
    """Returns float32 [images, size, size, 3], resized as training resized its images.

    Args:
      images: [images, height, width, 3], with pixels from 0 to 255. Float images of `size` by
        `size` count as prepared already, and keep their values.
      size: The side of the backbone's input, which is reached by bilinear interpolation.
      lanczos_size: The side to which images are first resized by Lanczos, if they are.
    """
    height, width = tf.shape(images)[1], tf.shape(images)[2]
    is_prepared = tf.equal(height, size) & tf.equal(width, size) & images.dtype.is_floating
    steps = []
    if lanczos_size:
        steps.append((_lanczos, tf.where(is_prepared, size, lanczos_size)))
    if lanczos_size != size:
        steps.append((_triangle, size))
    planes = tf.transpose(tf.cast(images, tf.float32), [0, 3, 1, 2])
    for kernel, side in steps:
        for _ in ("rows", "columns"):  # Pillow rounds to 8 bits after each of its two passes.
            planes = tf.matmul(planes, _weights(kernel, tf.shape(planes)[3], side))
            rounded = tf.floor(tf.clip_by_value(planes, 0, 255) + 0.5)
            planes = tf.transpose(tf.where(is_prepared, planes, rounded), [0, 1, 3, 2])
    return tf.reshape(tf.transpose(planes, [0, 2, 3, 1]), [-1, size, size, 3])


def _weights(
    kernel: Callable[[tf.Tensor], tf.Tensor], length: tf.Tensor, side: tf.Tensor | int
) -> tf.Tensor:
    """Returns the share [length, side] of each old pixel in each new one."""
    # In these units the pixels' centres are whole numbers, so their distances are exact.
    old, new = (2 * tf.range(length) + 1) * side, (2 * tf.range(side) + 1) * length
    distances = tf.abs(tf.cast(old[:, None] - new, tf.float32))
    # The kernel spans pixels of the coarser grid, so that shrinking averages and does not alias.
    weights = kernel(distances / tf.cast(2 * tf.maximum(length, side), tf.float32))
    return weights / tf.reduce_sum(weights, 0)


def _triangle(distances: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - distances, 0)


def _lanczos(distances: tf.Tensor) -> tf.Tensor:
    angles = math.pi * tf.clip_by_value(distances, 1e-4, _LANCZOS_LOBES)
    weights = tf.sin(angles) * tf.sin(angles / _LANCZOS_LOBES) / (angles * angles)
    return weights * tf.cast(distances < _LANCZOS_LOBES, tf.float32)
