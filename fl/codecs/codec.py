"""How a client shrinks its message."""

import abc

from filmfed.backend import tf


class Codec(abc.ABC):
    """Compresses one client's message before the clip, so ε does not depend on it.

    Its methods are traced into TensorFlow graphs. Keys are seeds for `tf.random.stateless_*`.
    `shared_key` is the same for the server and every client of a round. Under correlated noise it
    is also the same in every round.
    """

    @abc.abstractmethod
    def encode(self, message: tf.Tensor, own_key: tf.Tensor, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns the float32 vector that is clipped and summed, from a message of [size].

        The noise is added to that vector, so a shorter one gets less of it.
        """

    def decode(self, mean: tf.Tensor, size: int, shared_key: tf.Tensor) -> tf.Tensor:
        """Returns a vector of [size] from the noised mean of the encoded vectors."""
        return mean

    @abc.abstractmethod
    def bytes_up(self, size: int) -> int:
        """Returns the bytes that one client sends for a message of `size` numbers."""
