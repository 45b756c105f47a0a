"""Sums the gradients of one batch for each model, in chunks that fit in memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.feeds.stored import shown
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.placement import Placement
from filmfed.keys import mix
from filmfed.layout import Layout
from filmfed.models.batches import GroupedExamples, training_batch
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch, Gradients, Tensors
from filmfed.models.prediction import replica_pool
from filmfed.models.split_scores import examples_at_once
from filmfed.training.means import Mean

GradientFunction = Callable[[Classifier, Tensors, Batch], Gradients]


class Sums(NamedTuple):
    """The sums of gradients, [models, ...], and metrics over all models, which ε does not cover."""

    totals: Tensors
    loss: tf.Tensor
    non_finite: tf.Tensor


Summing = Callable[[Tensors, Sequence[np.ndarray], int], Sums]


class _Chunk(NamedTuple):
    first_model: int
    examples: GroupedExamples
    slots: int | None  # Examples per model, padding included, where the shape is fixed.


class BatchSums:
    """A `Summing`, which sums the gradients of batches of any size.

    Args:
      classifier: The model.
      inputs: The examples from which batches are read.
      mean: It does any clipping.
      placement: The devices.
      expected_size: The expected size of a model's batch. Under XLA it sets the one shape of every
        forward pass.
      gradients: Any rule that treats each example alone.
      many_models: Whether a call may be for more than one model.
      physical_batch_size: The most examples in a forward pass, if the user chose that.
      seed: The public seed of augmentation.
    """

    def __init__(
        self,
        classifier: Classifier,
        inputs: Inputs,
        mean: Mean,
        placement: Placement,
        *,
        expected_size: float,
        gradients: GradientFunction = Classifier.gradients,
        many_models: bool = False,
        physical_batch_size: int | None = None,
        seed: int = 0,
    ) -> None:
        self._classifier, self._inputs, self._placement = classifier, inputs, placement
        self._seed = seed
        # Three standard deviations above the mean, which a Poisson sample seldom passes.
        self._large_batch = math.ceil(expected_size + 3 * math.sqrt(expected_size))
        self._batch = training_batch(classifier, placement, physical_batch_size)
        if not physical_batch_size:
            self._batch.size = min(self._batch.size, examples_at_once(classifier.num_classes))
        if mean.clips and not classifier.shares_backbone:
            gradients = functools.partial(_each_example_alone, gradients)
            if not physical_batch_size:
                size = Layout(classifier.initial_weights()).size
                self._batch.size = min(self._batch.size, placement.gradients_per_pass(size))
        weights = {
            name: tf.TensorSpec([None if many_models else 1, *value.shape])
            for name, value in classifier.initial_weights().items()
        }

        def chunk_sums(replica: Classifier, weights: Tensors, batch: Batch) -> Sums:
            found = gradients(replica, weights, batch)
            finite = tf.math.is_finite(found.loss)
            loss = tf.reduce_sum(tf.where(finite, found.loss, 0.0))
            return Sums(mean.summed(found), loss, tf.reduce_sum(tf.cast(~finite, tf.float32)))

        self._pool = replica_pool(
            classifier,
            placement,
            lambda replica: FlatFunction(
                placement,
                functools.partial(chunk_sums, replica),
                [weights, classifier.batch_spec()],
                trains=True,
            ),
        )

    def __call__(self, weights: Tensors, samples: Sequence[np.ndarray], step: int) -> Sums:
        """Returns the sums. `samples` has each model's positions in the inputs, maybe none."""

        def run(chunk_sums: Callable[..., Sums], chunk: _Chunk) -> tuple[int, Sums]:
            first, count = chunk.first_model, len(chunk.examples.counts)
            own = weights
            if count < len(samples):
                own = {name: value[first : first + count] for name, value in weights.items()}
            if not chunk.slots and not chunk.examples.counts.any():
                # On a CPU, TensorFlow can give the convolution of no images a wrong shape.
                zero = tf.zeros([])
                return first, Sums(tf.nest.map_structure(tf.zeros_like, own), zero, zero)
            batch = chunk.examples.read(self._inputs, self._placement, chunk.slots)
            return first, chunk_sums(own, batch)

        def attempt(size: int) -> Sums:
            parts = self._pool.map(run, self._chunks(samples, size, step))
            blocks = [
                functools.reduce(_added, (sums for _, sums in block))
                for _, block in itertools.groupby(parts, lambda part: part[0])
            ]
            return blocks[0] if len(blocks) == 1 else _side_by_side(blocks)

        return self._batch.fit(attempt)

    def _chunks(self, samples: Sequence[np.ndarray], size: int, step: int) -> Iterator[_Chunk]:
        """Yields several models' whole batches, or equal parts of one model's."""
        slots = None
        if self._placement.xla:
            slots = size = math.ceil(self._large_batch / math.ceil(self._large_batch / size))
        longest = slots or max(1, *map(len, samples))
        together = max(1, self._batch.size // longest) if self._classifier.shares_backbone else 1
        for first in range(0, len(samples), together):
            block = samples[first : first + together]
            count = max(1, *map(len, block))
            parts = math.ceil(count / size)
            if not slots and len(samples) == 1 and (parts > 1 or self._classifier.extractor):
                parts = min(count, parts + -parts % self._pool.threads)  # Leaves no thread idle.
            positions = np.concatenate(block)
            # One key for all. A row's number would let an added example change others' views.
            keys = np.repeat(mix(self._seed, step), len(positions))
            whole = GroupedExamples(positions, keys, np.array(list(map(len, block))))
            for examples in whole.in_parts(parts):
                yield _Chunk(first, examples, slots)


def _each_example_alone(
    gradients: GradientFunction, classifier: Classifier, weights: Tensors, batch: Batch
) -> Gradients:
    """Returns each example's gradient, for one model, where `gradients` gives only their sum."""
    assert classifier.extractor

    def of_one(example: tuple[tf.Tensor, ...]) -> Gradients:
        image, label, slot = (part[None] for part in example)
        found = gradients(classifier, weights, Batch(image, label, tf.zeros([1], tf.int32), slot))
        return tf.nest.map_structure(lambda value: tf.squeeze(value, [0, 1]), found)

    images = shown(batch.inputs, classifier.extractor.image_size)
    slots = tf.transpose(tf.minimum(batch.layout, 0))  # Padding stays an empty slot.
    found = tf.vectorized_map(of_one, (images, batch.labels, slots), warn=False)
    return tf.nest.map_structure(lambda value: value[None], found)


def _added(left: Sums, right: Sums) -> Sums:
    return tf.nest.map_structure(tf.add, left, right)


def _side_by_side(blocks: Sequence[Sums]) -> Sums:
    totals, losses, non_finite = zip(*blocks, strict=True)
    joined = {name: tf.concat([total[name] for total in totals], 0) for name in totals[0]}
    return Sums(joined, tf.add_n(losses), tf.add_n(non_finite))
