"""A random projection that all clients share: a count sketch (Charikar et al., 2002) of one row."""

import math

from filmfed.backend import tf
from filmfed.fl.codecs.codec import Codec


class Projection(Codec):
    """Adds numbers up in buckets, with random signs. Clipping and noise apply to the buckets."""

    def __init__(self, kept_fraction: float) -> None:
        self.kept_fraction = kept_fraction

    def encode(self, message: tf.Tensor, own_key: tf.Tensor, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns each bucket's signed sum."""
        signs = self._signs(message.shape[0], shared_key)
        padded = tf.pad(message, [[0, signs.shape.num_elements() - message.shape[0]]])
        return tf.reduce_sum(signs * tf.reshape(padded, signs.shape), 0)

    def decode(self, mean: tf.Tensor, size: int, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns an estimate whose expected value, over the signs, is the message."""
        return tf.reshape(self._signs(size, shared_key) * mean, [-1])[:size]

    def bytes_up(self, size: int) -> int:
        """Returns four bytes for each bucket."""
        return 4 * self._buckets(size)

    def _buckets(self, size: int) -> int:
        return math.ceil(self.kept_fraction * size)

    def _signs(self, size: int, key: tf.Tensor) -> tf.Tensor:
        """Returns ±1 in the shape [numbers in a bucket, buckets]."""
        buckets = self._buckets(size)
        coins = tf.random.stateless_uniform([math.ceil(size / buckets), buckets], key)
        return tf.where(coins < 0.5, -1.0, 1.0)
