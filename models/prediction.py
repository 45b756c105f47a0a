"""Running a classifier over a whole split."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.feed import feed_of
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.placement import FEWEST_IMAGES_A_PASS, PhysicalBatch, Placement, ReplicaPool
from filmfed.models.classifier import Classifier
from filmfed.models.split_scores import SplitScores

_Replica = TypeVar("_Replica")
_Kept = TypeVar("_Kept")


def replica_pool(
    classifier: Classifier, placement: Placement, build: Callable[[Classifier], _Replica]
) -> ReplicaPool[_Replica]:
    """Returns a pool of what `build` makes of each device's copy of the classifier."""

    def on_device(index: int) -> _Replica:
        if index and classifier.extractor:
            return build(dataclasses.replace(classifier, extractor=classifier.extractor.replica()))
        return build(classifier)

    return ReplicaPool(placement, on_device)


def physical_batch(classifier: Classifier, placement: Placement, size: int | None) -> PhysicalBatch:
    """Returns the physical batch for forward passes: `size`, or else the device's default."""
    if size:
        return PhysicalBatch(size)
    if classifier.extractor:
        return PhysicalBatch(placement.images_per_pass(classifier.extractor.image_size))
    if classifier.cnn:
        return PhysicalBatch(placement.images_per_pass(64))
    return PhysicalBatch(placement.features_per_pass(math.prod(classifier.feature_shape)))


class Predictor:
    """Runs a classifier over a split on all devices, `batch_size` examples at a time."""

    def __init__(
        self, classifier: Classifier, placement: Placement, batch_size: int | None = None
    ) -> None:
        self._placement = placement
        self._classes = classifier.num_classes
        self._batch = physical_batch(classifier, placement, batch_size)
        weights = {name: tf.TensorSpec(w.shape) for name, w in classifier.initial_weights().items()}
        signature = [weights, classifier.batch_spec().inputs]
        self._pool = replica_pool(
            classifier,
            placement,
            lambda replica: FlatFunction(placement, replica.logits, signature),
        )

    def logits(
        self, weights: Mapping[str, Any], inputs: Inputs, positions: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the logits [positions, classes], by default of the whole split."""
        positions = np.arange(len(inputs)) if positions is None else positions
        return np.concatenate(self._by_chunk(weights, inputs, positions, lambda logits, _: logits))

    def evaluate(self, weights: Mapping[str, Any], inputs: Inputs | None) -> dict[str, Any] | None:
        """Returns the metrics of these weights on a split, or None if it is absent or empty."""
        return self.scores(weights, inputs).pooled() if inputs else None

    def scores(self, weights: Mapping[str, Any], inputs: Inputs) -> SplitScores:
        """Returns what scores these weights on a split, without holding all its logits."""
        predict = functools.partial(self.logits, weights, inputs)
        return SplitScores(predict, inputs.split.labels, self._classes)

    def _by_chunk(
        self,
        weights: Mapping[str, Any],
        inputs: Inputs,
        wanted: np.ndarray,
        keep: Callable[[np.ndarray, np.ndarray], _Kept],
    ) -> list[_Kept]:
        """Returns what `keep` makes of each chunk's logits and positions."""
        tensors = {name: tf.identity(value) for name, value in weights.items()}

        def attempt(size: int) -> list[_Kept]:
            if self._placement.xla:  # A small split is padded only to the next power of two.
                size = min(size, 1 << (len(wanted) - 1).bit_length())

            def predict(logits: FlatFunction, positions: np.ndarray) -> _Kept:
                least = size if self._placement.xla else FEWEST_IMAGES_A_PASS
                padded = np.resize(positions, max(least, len(positions)))
                examples = feed_of(inputs, self._placement).read(padded)
                return keep(logits(tensors, examples).numpy()[: len(positions)], positions)

            chunks = np.split(wanted, range(size, len(wanted), size))
            return list(self._pool.map(predict, chunks))

        return self._batch.fit(attempt)
