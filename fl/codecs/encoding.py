"""From a rule's message to the tensors that are clipped and summed, and back."""

import numbers

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.fl.clients.rule import UPDATE, Slots
from filmfed.fl.codecs.codec import Codec
from filmfed.keys import key_of
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.models.purity import blamed_on, refuse_state

_ENCODED = "encoded"


class Encoding:
    """Applies a codec to messages. Without one, their tensors go as they are, by name.

    Attributes:
      encoded: The layout of what one client adds to the sum.
      bytes_up: The size of one client's message.
    """

    def __init__(
        self, codec: Codec | None, message: Layout, seed: int, *, is_fixed: bool = False
    ) -> None:
        """With `is_fixed`, the shared key is the same in every round."""
        self.codec = codec
        self._message = message
        self._is_fixed = is_fixed
        self._seed = key_of(f"codec {seed}")
        if codec:
            self.encoded = Layout({_ENCODED: _checked_output(codec, message.size)})
        else:
            self.encoded = Layout(_by_name(message.specs))
        self.bytes_up = codec.bytes_up(message.size) if codec else 4 * message.size

    def encode(self, messages: Slots, keys: tf.Tensor, round_index: tf.Tensor) -> Tensors:
        """Returns the encoded messages, [clients, ...]. `keys` has each client's seed."""
        if not (codec := self.codec):
            return _by_name(messages)
        shared_key = self._shared_key(round_index)
        encoded = tf.map_fn(
            lambda client: codec.encode(client[0], client[1], shared_key),
            (self._message.join_rows(messages), keys),
            fn_output_signature=self.encoded.specs[_ENCODED],
        )
        return {_ENCODED: encoded}

    def decode(self, mean: Tensors, round_index: tf.Tensor) -> Slots:
        """Returns the slots of a message, from the released mean of the encoded ones."""
        if self.codec:
            key = self._shared_key(round_index)
            return self._message.split(self.codec.decode(mean[_ENCODED], self._message.size, key))
        return {
            slot: {name: mean[_name_of(slot, name)] for name in tensors}
            for slot, tensors in self._message.specs.items()
        }

    def _shared_key(self, round_index: tf.Tensor) -> tf.Tensor:
        number = tf.cast(0 if self._is_fixed else round_index, tf.int64)
        return tf.stack([tf.constant(self._seed, tf.int64), number])


def _name_of(slot: str, weight: str) -> str:
    return weight if slot == UPDATE else f"{slot}/{weight}"


def _by_name(slots: Slots) -> Tensors:
    return {_name_of(slot, name): x for slot in slots for name, x in slots[slot].items()}


def _checked_output(codec: Codec, size: int) -> tf.TensorSpec:
    def is_vector(value: object) -> bool:
        return tf.is_tensor(value) and tf.TensorSpec([None]).is_compatible_with(value)

    with blamed_on("The codec"), tf.Graph().as_default() as graph:
        key = tf.compat.v1.placeholder(tf.int64, [2])
        encoded = codec.encode(tf.compat.v1.placeholder(tf.float32, [size]), key, key)
        if not is_vector(encoded) or not encoded.shape.is_fully_defined():
            raise InputError("The codec's `encode` must return a float32 vector of fixed length.")
        decoded = codec.decode(encoded, size, key)
        if not is_vector(decoded) or decoded.shape != [size]:
            raise InputError(
                f"The codec's `decode` must return a float32 vector of {size} numbers."
            )
        if not isinstance(codec.bytes_up(size), numbers.Integral):
            raise InputError("The codec's `bytes_up` must return a whole number.")
    refuse_state(graph.as_graph_def(), "The codec")
    return tf.TensorSpec(encoded.shape)
