"""`probe`: a private head on a frozen extractor, or on features that the user brings."""

import dataclasses
import math
from collections.abc import Callable

from filmfed.backend import tf
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.probing.config import ProbeConfig
from filmfed.centralized.probing.feedback import FeedbackAlignment
from filmfed.centralized.probing.langevin import Langevin
from filmfed.centralized.probing.normalization import ChannelStatistics
from filmfed.centralized.probing.pate import Pate
from filmfed.centralized.running import run_method
from filmfed.centralized.training import METHODS as METHODS_OF_TRAIN
from filmfed.devices.placement import HOST
from filmfed.imagesets.dataset import Dataset
from filmfed.models.classifier import Classifier, Normalization
from filmfed.runs.history import Result

METHODS: dict[str, Callable[[Job], Learner]] = {
    **METHODS_OF_TRAIN,
    "dp_sgld": Langevin,
    "dp_dfa": FeedbackAlignment,
    "pate": Pate,
}
_GROUPS_OF_MAPS = 27


def probe(config: ProbeConfig, dataset: Dataset | None = None) -> Result:
    """Trains one head, and returns what it wrote to `result.json`.

    Test accuracy is recorded after each epoch. The model is always that of the last one.
    """
    return run_method(
        config,
        "probe",
        dataset,
        lambda job: learner_for(config, job),
        curves=("validation", "test"),
    )


def learner_for(config: ProbeConfig, job: Job) -> Learner:
    job = dataclasses.replace(job, classifier=_with_head(config, job.classifier))
    if config.private_normalization:
        channels = job.classifier.feature_shape[-1]
        mean_clip = config.mean_clip or (
            math.sqrt(channels) if config.normalization == "group" else 1
        )
        square_clip = config.square_clip or 1.5 * mean_clip
        statistics = ChannelStatistics(config.statistics_noise, mean_clip, square_clip)
        job = dataclasses.replace(job, normalizer=statistics)
    return METHODS[config.method](job)


def _with_head(config: ProbeConfig, linear: Classifier) -> Classifier:
    *sides, channels = linear.feature_shape
    groups = config.norm_groups or (math.gcd(channels, _GROUPS_OF_MAPS) if sides else 1)
    has_hidden_layer = config.head == "mlp" or (config.head == "cnn" and channels == 3)
    classifier = dataclasses.replace(
        linear,
        normalization=Normalization(str(config.normalization), groups),
        cnn=config.head == "cnn",
        hidden_units=config.hidden_units if has_hidden_layer else 0,
    )
    # A head that does not fit the features is refused here, before any are computed.
    on_features = dataclasses.replace(classifier, extractor=None)
    with tf.device(HOST):
        on_features.logits(on_features.initial_weights(), tf.zeros([1, *linear.feature_shape]))
    return classifier
