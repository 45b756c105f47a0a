"""Statistics of the private features that count towards ε, and are applied to every example."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.models.classifier import Normalization
from filmfed.privacy.secret import Secret
from filmfed.training.private_sums import example_records, private_sum

_LEAST_VARIANCE = 1e-5


class Normalizer:
    """Finds statistics of the features by full-batch sums. This base class finds none.

    Attributes:
      full_batch_noise: The noise multipliers of sums whose noise is fixed.
      full_batch_shares: The shares of the budget of sums whose noise is calibrated.
    """

    full_batch_noise: tuple[float, ...] = ()
    full_batch_shares: tuple[float, ...] = ()

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
        """Returns `base` with a fitted offset or scale. `noise` has a multiplier for each sum."""
        return base


class Centring(Normalizer):
    """Subtracts the mean, for a `share` of the budget. The base must scale features to norm 1."""

    def __init__(self, share: float) -> None:
        self.full_batch_shares = (share,)

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
        """Returns `base` with the noised mean as its offset."""
        records = example_records(features, lambda x, _: [flattened(base(x))])
        total = private_sum(records, noise[0], secret)
        mean = total / len(features)
        # James-Stein: with few examples the mean is mostly noise, and is better left out.
        noise_energy = mean.size * ((noise[0] or 0) / len(features)) ** 2
        mean *= max(0.0, 1 - noise_energy / max(float(mean @ mean), 1e-30))
        shape = features.read(np.arange(1)).shape[1:]
        return dataclasses.replace(base, offset=mean.reshape(shape))


class ChannelStatistics(Normalizer):
    """Private normalisation (Tramèr and Boneh, 2021), by each channel's mean and variance.

    It takes two full-batch sums, of each example's channel means of x and of x². Those vectors are
    clipped to `mean_clip` and to `square_clip`.
    """

    def __init__(self, noise_multiplier: float, mean_clip: float, square_clip: float) -> None:
        self.full_batch_noise = (noise_multiplier, noise_multiplier)
        self._clips = {1: mean_clip, 2: square_clip}

    def moment(
        self, power: int, base: Normalization, features: Inputs, noise: float | None, secret: Secret
    ) -> np.ndarray:
        """Returns each channel's noised mean of x (`power` 1) or of x² (`power` 2), [channels]."""

        def channel_means(x: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
            return [tf.reduce_mean(base(x) ** power, list(range(1, x.shape.rank - 1)))]

        records = example_records(features, channel_means)
        total = private_sum(records, noise, secret.branch(power), clip=self._clips[power])
        return total / len(features)

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
        """Returns `base` with the offset and the scale that standardise each channel."""
        mean = self.moment(1, base, features, noise[0], secret)
        square = self.moment(2, base, features, noise[1], secret)
        # A variance below the noise is not known, and dividing by it would blow a channel up.
        least = max(_LEAST_VARIANCE, (noise[1] or 0) * self._clips[2] / len(features))
        variance = np.maximum(square - mean**2, least)
        return dataclasses.replace(base, offset=mean, scale=variance**-0.5)


def flattened(x: tf.Tensor) -> tf.Tensor:
    """Returns [examples, ...] features as [examples, size]."""
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])
