"""Statistics of the private features that are paid for, and then applied to every example."""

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
    """This one asks for nothing. See `make_plan` for the two ways to ask for a full-batch sum."""

    full_batch_noise: tuple[float, ...] = ()
    full_batch_shares: tuple[float, ...] = ()

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
        """`base` with an offset or a scale. `noise` has a multiplier for each sum asked for."""
        return base


class Centring(Normalizer):
    """Subtracts the mean. The base must scale features to norm 1, which bounds their sum."""

    def __init__(self, share: float) -> None:
        self.full_batch_shares = (share,)

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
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

    It takes two full-batch sums: of each example's channel means of x, and of x², each clipped whole.
    """

    def __init__(self, noise_multiplier: float, mean_clip: float, square_clip: float) -> None:
        self.full_batch_noise = (noise_multiplier, noise_multiplier)
        self._clips = {1: mean_clip, 2: square_clip}

    def moment(
        self, power: int, base: Normalization, features: Inputs, noise: float | None, secret: Secret
    ) -> np.ndarray:
        def channel_means(x: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
            return [tf.reduce_mean(base(x) ** power, list(range(1, x.shape.rank - 1)))]

        records = example_records(features, channel_means)
        total = private_sum(records, noise, secret.branch(power), clip=self._clips[power])
        return total / len(features)

    def fit(
        self, base: Normalization, features: Inputs, noise: Sequence[float | None], secret: Secret
    ) -> Normalization:
        mean = self.moment(1, base, features, noise[0], secret)
        square = self.moment(2, base, features, noise[1], secret)
        # A variance below the noise is not known, and dividing by it would blow a channel up.
        least = max(_LEAST_VARIANCE, (noise[1] or 0) * self._clips[2] / len(features))
        variance = np.maximum(square - mean**2, least)
        return dataclasses.replace(base, offset=mean, scale=variance**-0.5)


def flattened(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])
