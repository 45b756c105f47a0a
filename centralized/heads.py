"""Builds the head that a spec describes, and what finds the statistics of its features."""

import dataclasses
import math

from filmfed.backend import tf
from filmfed.centralized.normalizers import Centring, ChannelStatistics, Normalizer
from filmfed.devices.placement import HOST
from filmfed.models.classifier import Classifier, Normalization
from filmfed.spec.run import HeadSpec

_GROUPS_OF_MAPS = 27


def classifier_with(head: HeadSpec, linear: Classifier) -> Classifier:
    """Returns the classifier with this head in place of its linear one, or refuses the head."""
    if head == HeadSpec():
        return linear
    *sides, channels = linear.feature_shape
    groups = head.norm_groups or (math.gcd(channels, _GROUPS_OF_MAPS) if sides else 1)
    has_hidden_layer = head.kind == "mlp" or (head.kind == "cnn" and channels == 3)
    normalization = linear.normalization  # A head from the classes' names has one already.
    if head.normalization != "none":
        normalization = Normalization(head.normalization, groups)
    classifier = dataclasses.replace(
        linear,
        normalization=normalization,
        cnn=head.kind == "cnn",
        hidden_units=head.hidden_units if has_hidden_layer else 0,
    )
    # A head that does not fit the features is refused here, before any are computed.
    on_features = dataclasses.replace(classifier, extractor=None)
    with tf.device(HOST):
        on_features.logits(on_features.initial_weights(), tf.zeros([1, *linear.feature_shape]))
    return classifier


def normalizer_of(head: HeadSpec, feature_shape: tuple[int, ...]) -> Normalizer:
    """Returns what finds the private statistics that the head asks for, if it asks for any."""
    if statistics := head.statistics:
        usual_norm = math.sqrt(feature_shape[-1]) if head.normalization == "group" else 1
        mean_clip = statistics.mean_clip or usual_norm
        square_clip = statistics.square_clip or 1.5 * mean_clip
        return ChannelStatistics(statistics.noise_multiplier, mean_clip, square_clip)
    return Centring(head.centring_share) if head.centring_share else Normalizer()
