"""Stochastic quantization (Suresh et al., 2017), with one scale for each block of numbers."""

import math

from filmfed.backend import tf
from filmfed.fl.codecs.codec import Codec

_BLOCK = 1024


class Quantize(Codec):
    """Rounds each number at random to one of 2^bits levels, so that its mean is unchanged."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def encode(self, message: tf.Tensor, own_key: tf.Tensor, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns the rounded message, as the server would read it."""
        size = message.shape[0]
        blocks = tf.reshape(tf.pad(message, [[0, -size % _BLOCK]]), [-1, _BLOCK])
        largest = tf.reduce_max(tf.abs(blocks), 1, keepdims=True)
        gap = 2 * largest / (2**self.bits - 1)
        chance = tf.random.stateless_uniform(blocks.shape, own_key)
        levels = tf.floor(tf.math.divide_no_nan(blocks + largest, gap) + chance)
        received = tf.minimum(levels, 2**self.bits - 1) * gap - largest
        return tf.reshape(received, [-1])[:size]

    def bytes_up(self, size: int) -> int:
        """Returns the bytes of the levels, and of one float32 scale for each block."""
        return math.ceil(size * self.bits / 8) + 4 * math.ceil(size / _BLOCK)
