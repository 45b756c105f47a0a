"""What a network is asked to do with its features while it is pretrained."""

import dataclasses
from typing import Protocol

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.pretraining.views import View, contrastive_view, supervised_view
from filmfed.models.ops.layers import Layers


class Objective(Protocol):
    """A pretraining task: the views of an image, a head on their features, and a loss."""

    def views(self, image_size: tuple[int, ...], size: int, rng: np.random.Generator) -> list[View]:
        """Draws the views of one image of `image_size`, to be rendered at `size` pixels."""

    def head(self, layers: Layers, features: tf.Tensor) -> tf.Tensor:
        """Returns the head's outputs, [views, outputs], from [views, features]."""

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns the mean loss of a batch, in which each image's views are adjacent."""


@dataclasses.dataclass(frozen=True)
class Contrastive:
    """SimCLR: each view must pick out the other view of its image from the whole batch.

    The projection head has `depth` layers and `width` outputs.
    """

    temperature: float
    depth: int
    width: int

    def views(self, image_size: tuple[int, ...], size: int, rng: np.random.Generator) -> list[View]:
        """Draws two independent views."""
        return [contrastive_view(image_size, size, rng) for _ in range(2)]

    def head(self, layers: Layers, features: tf.Tensor) -> tf.Tensor:
        """Returns the projection of the features."""
        x = features[:, None, None]
        for index in range(self.depth - 1):
            names = (f"projection.conv{index}", f"projection.bn{index}")
            x = tf.nn.relu(layers.conv_bn(x, names, x.shape[-1], 1))
        return layers.dense(x[:, 0, 0], "projection.output", self.width)

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns the NT-Xent loss, which does not use the labels."""
        count, directions = tf.shape(outputs)[0], tf.math.l2_normalize(outputs, 1)
        logits = tf.matmul(directions, directions, transpose_b=True) / self.temperature
        logits = tf.linalg.set_diag(logits, tf.fill([count], -1e9))
        partners = tf.bitwise.bitwise_xor(tf.range(count), 1)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(partners, logits))


@dataclasses.dataclass(frozen=True)
class Supervised:
    """Cross-entropy against smoothed labels."""

    num_classes: int
    smoothing: float

    def views(self, image_size: tuple[int, ...], size: int, rng: np.random.Generator) -> list[View]:
        """Draws one cropped and flipped view."""
        return [supervised_view(image_size, rng)]

    def head(self, layers: Layers, features: tf.Tensor) -> tf.Tensor:
        """Returns the logits of a linear classifier."""
        return layers.dense(features, "classifier", self.num_classes)

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns the mean cross-entropy against the smoothed labels."""
        targets = tf.one_hot(labels, self.num_classes) * (1 - self.smoothing)
        targets += self.smoothing / self.num_classes
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, outputs))
