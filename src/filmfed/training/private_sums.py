"""Full-batch sums over every user or example, with the clipping and noise of a DP-SGD step."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.placement import HOST, Placement
from filmfed.models.gradients import Gradients
from filmfed.privacy.secret import Secret
from filmfed.training.means import Mean, PlainMean, PrivateMean

Factors = Sequence[np.ndarray | tf.Tensor]


def private_sum(
    chunks: Iterable[Factors], noise_multiplier: float | None, secret: Secret, *, clip: float = 1.0
) -> np.ndarray:
    """Returns Σ clip(recordᵢ) + noise_multiplier · clip · ξ, where ξ is standard normal.

    Args:
      chunks: Each has one array of records, [records, n], or two factors, [records, m] and
        [records, n], whose outer products are the records. The sum is then [n] or [m, n].
      noise_multiplier: With None, the sum is neither clipped nor noised.
      secret: The source of the noise. Each sum needs a branch of its own.
      clip: The bound on a record's L2 norm.
    """
    mean: Mean = PlainMean(1)
    if noise_multiplier is not None:
        mean = PrivateMean(clip, noise_multiplier, 1, secret)

    @functools.partial(tf.function, autograph=False, reduce_retracing=True)
    def chunk_sum(*factors: tf.Tensor) -> tf.Tensor:
        *left, right = (factor[None] for factor in factors)
        factored = Gradients(tf.zeros([1, 0]), {"sum": right}, {"sum": left[0]} if left else {})
        return mean.summed(factored)["sum"]

    with tf.device(HOST):  # The records come from there, and the noise is drawn there.
        total = functools.reduce(tf.add, (chunk_sum(*factors) for factors in chunks))
        released, _ = mean.released({"sum": total}, tf.constant(0, tf.int64), {})
    return released["sum"][0].numpy()


def example_records(
    inputs: Inputs, record: Callable[[tf.Tensor, tf.Tensor], Factors]
) -> Iterable[Factors]:
    """Yields the examples of `inputs` as chunks for `private_sum`.

    `record` turns a chunk's features and labels into its factors, and must treat each example
    alone.
    """
    positions = np.arange(len(inputs))
    size = Placement.detect().features_per_pass(math.prod(inputs.read(positions[:1]).shape))
    for chunk in np.array_split(positions, math.ceil(len(positions) / size)):
        yield record(tf.constant(inputs.read(chunk)), tf.constant(inputs.split.labels[chunk]))
