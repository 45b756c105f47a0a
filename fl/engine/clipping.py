"""Screens and clips many clients' messages at once. A whole message is clipped as one vector."""

import math
from typing import NamedTuple

from filmfed.backend import tf
from filmfed.models.gradients import Tensors

_LONGEST_FLOAT32_SUM = 128


class ClientTotals(NamedTuple):
    """Sums over clients, in float32.

    Attributes:
      clients: 1 for each.
      non_finite: 1 for each whose message was not finite, and so counts as zero.
      examples: Those that `loss` is summed over.
      loss: The training loss.
      unclipped: ½ for each whose message was within the clip, and -½ for each other.
      weight: The denominator of a weighted mean.
    """

    clients: tf.Tensor
    non_finite: tf.Tensor
    examples: tf.Tensor
    loss: tf.Tensor
    unclipped: tf.Tensor
    weight: tf.Tensor


class Clipping(NamedTuple):
    """How the messages of some clients are clipped.

    `scales`, [clients], has each one's factor, from 0 to 1. `all_finite` says whether every row has
    a finite norm, even a row that holds no client.
    """

    scales: tf.Tensor
    all_finite: tf.Tensor
    client_totals: ClientTotals


def clipping_of(
    messages: Tensors, examples: tf.Tensor, losses: tf.Tensor, clip: tf.Tensor | None
) -> Clipping:
    """Returns the factors that bring each message within the clip, and the clients' totals.

    Args:
      messages: Tensors with a leading axis of clients.
      examples: Each client's count. A row with 0 adds nothing, and one with -1 holds no client.
      losses: Each client's loss, summed over its examples.
      clip: The bound on a message's norm, if there is one.
    """
    squares = tf.add_n([_squared_norms(values) for values in messages.values()])
    has_norm = tf.math.is_finite(tf.cast(squares, tf.float32))
    is_client, is_kept = examples >= 0, has_norm & (examples > 0)
    is_counted = is_kept & tf.math.is_finite(losses)
    norms = tf.sqrt(tf.where(is_kept, squares, 0))
    bound = tf.cast(math.inf if clip is None else clip, tf.float64)
    scales = tf.cast(tf.where(norms > bound, bound / norms, 1), tf.float32)
    by_client = ClientTotals(
        clients=tf.cast(is_client, tf.float32),
        non_finite=tf.cast(~has_norm & (examples > 0), tf.float32),
        examples=tf.where(is_counted, examples, 0.0),
        loss=tf.where(is_counted, losses, 0.0),
        unclipped=tf.where(is_client, tf.cast(norms <= bound, tf.float32) - 0.5, 0.0),
        weight=tf.nn.relu(examples),
    )
    client_totals = ClientTotals(*map(tf.reduce_sum, by_client))
    return Clipping(tf.where(is_kept, scales, 0.0), tf.reduce_all(has_norm), client_totals)


def _squared_norms(values: tf.Tensor) -> tf.Tensor:
    """Returns [clients] in float64. A long float32 sum could fall short by over a millionth."""
    size = values.shape[1:].num_elements()
    run = math.gcd(size, _LONGEST_FLOAT32_SUM)
    norms = tf.cast(tf.math.reduce_euclidean_norm(tf.reshape(values, [-1, run]), 1), tf.float64)
    return tf.reduce_sum(tf.reshape(tf.square(norms), [-1, size // run]), 1)
