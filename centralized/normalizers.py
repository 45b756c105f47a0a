"""Statistics of the private features that are paid for, and then applied to every example."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.models.classifier import Normalization
from filmfed.privacy.secret import Secret
from filmfed.training.private_sums import example_records, private_sum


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


def flattened(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])
