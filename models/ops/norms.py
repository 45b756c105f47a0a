"""Layer and group normalisation, with their gradients written out.

Automatic differentiation would keep twice as much, and pass over it twice as often.
"""

import math
from collections.abc import Callable

from filmfed.backend import tf


def standardized(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Returns `x` with mean 0 and variance 1 along its last axis. `epsilon` pads the variance."""

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, -1, keepdims=True)

    @tf.custom_gradient
    def normalized(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        centred = x - mean(x)
        inverse = tf.math.rsqrt(mean(tf.square(centred)) + epsilon)
        unit = centred * inverse
        return unit, lambda error: (error - mean(error) - unit * mean(error * unit)) * inverse

    return tf.cast(normalized(tf.cast(x, tf.float32)), x.dtype)


def group_moments(x: tf.Tensor, groups: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each image's mean and variance over each group of channels, as [images, channels]."""
    cells = _cells(x)
    mean = _pooled(tf.reduce_mean(cells, 1), groups)
    return mean, tf.nn.relu(_pooled(tf.reduce_mean(tf.square(cells), 1), groups) - tf.square(mean))


def group_norm(
    x: tf.Tensor,
    scale: tf.Tensor,
    offset: tf.Tensor,
    groups: int,
    epsilon: float,
    relu: bool = False,
) -> tf.Tensor:
    """Returns the group normalisation of `x` [images, ..., channels], then its ReLU if `relu`.

    `scale` and `offset` are [channels], or [images, channels] to give each image its own.
    """

    @tf.custom_gradient
    def normalized(
        cells: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor
    ) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]:
        mean, variance = group_moments(cells, groups)
        inverse = tf.math.rsqrt(variance + epsilon)
        gain = scale * inverse

        def forward() -> tf.Tensor:
            return cells * _spread(gain) + _spread(offset - gain * mean)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            if relu:  # Computing its input again, and no sooner than this, halves what is kept.
                with tf.control_dependencies([upstream]):
                    upstream = tf.raw_ops.ReluGrad(gradients=upstream, features=forward())
            of_offset = tf.reduce_sum(upstream, 1)
            of_scale = (tf.reduce_sum(upstream * cells, 1) - mean * of_offset) * inverse
            share = inverse / cells.shape[1]
            slope = _pooled(scale * of_scale, groups) * share * inverse
            shift = slope * mean - _pooled(scale * of_offset, groups) * share
            of_cells = upstream * _spread(gain) - cells * _spread(slope) + _spread(shift)
            return of_cells, _like(of_scale, scale), _like(of_offset, offset)

        return tf.nn.relu(forward()) if relu else forward(), backward

    y = normalized(_cells(x), scale, offset)
    return tf.reshape(tf.cast(y, x.dtype), [-1, *x.shape[1:]])


def _cells(x: tf.Tensor) -> tf.Tensor:
    """Returns `x` as float32 [images, positions, channels]."""
    return tf.reshape(tf.cast(x, tf.float32), [-1, math.prod(x.shape[1:-1]), x.shape[-1]])


def _pooled(values: tf.Tensor, groups: int) -> tf.Tensor:
    """Replaces each of [images, channels] by the mean of its group."""
    channels = values.shape[-1]
    means = tf.reduce_mean(tf.reshape(values, [-1, channels // groups]), 1, keepdims=True)
    return tf.reshape(tf.tile(means, [1, channels // groups]), [-1, channels])


def _spread(values: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(values, 1)


def _like(gradient: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    return gradient if weight.shape.rank == 2 else tf.reduce_sum(gradient, 0)
