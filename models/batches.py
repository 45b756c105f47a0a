"""Examples of several groups, packed into the batches that pass through a classifier."""

import math
from typing import NamedTuple

import numpy as np

from filmfed.devices.feeds.feed import feed_of
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.placement import FEWEST_IMAGES_A_PASS, PhysicalBatch, Placement
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.models.prediction import physical_batch

_USUAL_WIDTH = 512
_FEWEST_IMAGES = 4


class GroupedExamples(NamedTuple):
    """The examples of several groups. A group is a client, or a model in DP-SGD.

    Attributes:
      positions: The examples' positions in their split, group after group.
      keys: The key from which each example's augmentation is drawn.
      counts: The number of examples in each group. Any may be zero.
    """

    positions: np.ndarray
    keys: np.ndarray
    counts: np.ndarray

    def in_parts(self, parts: int) -> list["GroupedExamples"]:
        """Returns that many parts, each with a near-equal share of every group's examples."""
        if parts == 1:
            return [self]
        groups = np.split(np.arange(len(self.positions)), np.cumsum(self.counts)[:-1])
        found = []
        for shares in zip(*(np.array_split(group, parts) for group in groups), strict=True):
            chosen, counts = np.concatenate(shares), np.array(list(map(len, shares)))
            found.append(GroupedExamples(self.positions[chosen], self.keys[chosen], counts))
        return found

    def read(self, inputs: Inputs, placement: Placement, slots: int | None = None) -> Batch:
        """Returns the examples as a batch, which `slots` pads to that many for each group."""
        positions, keys = self.positions, self.keys
        if not slots and len(positions) == 1 and inputs.pixel_source():
            slots = FEWEST_IMAGES_A_PASS
        if slots:
            positions, keys = (np.resize(x, len(self.counts) * slots) for x in (positions, keys))
        examples = feed_of(inputs, placement).read(positions, keys)
        return Batch.of(examples, inputs.split.labels[positions], self.counts, slots)


def training_batch(classifier: Classifier, placement: Placement, size: int | None) -> PhysicalBatch:
    """Returns the physical batch for passes that take gradients: `size`, or else a default."""
    batch = physical_batch(classifier, placement, size)
    if classifier.extractor and not size and not placement.xla:
        # A wider network keeps more for its backward pass.
        narrowing = min(1, math.sqrt(_USUAL_WIDTH / classifier.feature_shape[-1]))
        batch.size = max(_FEWEST_IMAGES, int(narrowing * batch.size))
    return batch
