"""One-off sums over every user or example, through the same clipping and noise as a DP-SGD step."""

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
    """Σ clip(recordᵢ) + noise_multiplier · clip · ξ.

    Args:
      chunks: Of records, each as [records, n] vectors: one, or two whose outer product it is.
      noise_multiplier: None for a plain sum, without clipping.
      secret: Each sum needs a branch of its own.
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
    """Chunks for `private_sum`. `record` takes features and labels, each example alone."""
    positions = np.arange(len(inputs))
    size = Placement.detect().features_per_pass(math.prod(inputs.read(positions[:1]).shape))
    for chunk in np.array_split(positions, math.ceil(len(positions) / size)):
        yield record(tf.constant(inputs.read(chunk)), tf.constant(inputs.split.labels[chunk]))
