"""Top-k sparsification (Aji and Heafield, 2017), without error feedback."""

import math

from filmfed.backend import tf
from filmfed.fl.codecs.codec import Codec


class TopK(Codec):
    """Sends the numbers of greatest size, each as a float32 with its index."""

    def __init__(self, kept_fraction: float) -> None:
        self.kept_fraction = kept_fraction

    def encode(self, message: tf.Tensor, own_key: tf.Tensor, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns the message with zeros in place of all but its largest numbers."""
        kept = math.ceil(self.kept_fraction * message.shape[0])
        _, indices = tf.math.top_k(tf.abs(message), kept, sorted=False)
        return tf.scatter_nd(indices[:, None], tf.gather(message, indices), message.shape)

    def bytes_up(self, size: int) -> int:
        """Returns the bytes of the kept numbers and their indices."""
        bits_each = 32 + (size - 1).bit_length()
        return math.ceil(math.ceil(self.kept_fraction * size) * bits_each / 8)
