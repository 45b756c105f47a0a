"""Private normalisation (Tramèr and Boneh, 2021): each channel's mean and variance, paid for."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.normalizers import Normalizer
from filmfed.devices.feeds.inputs import Inputs
from filmfed.models.classifier import Normalization
from filmfed.privacy.secret import Secret
from filmfed.training.private_sums import example_records, private_sum

_LEAST_VARIANCE = 1e-5


class ChannelStatistics(Normalizer):
    """Two full-batch sums: of each example's channel means of x, and of x², each clipped whole."""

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
