"""A backbone with a head, and the one primitive under all training: gradients by group.

A group is a client, or a model in DP-SGD. Unless every weight is trained, groups share the frozen
weights and differ in a few thousand others. So one large batch goes through the backbone, and one
backward pass gives every group its own gradient.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.stored import gathered, shown
from filmfed.errors import InputError
from filmfed.keys import generator
from filmfed.models.adaptation import Adaptation
from filmfed.models.adaptations.adapted import AdaptedWeights
from filmfed.models.backbones.backbone import Outline
from filmfed.models.backbones.small_cnn import small_cnn
from filmfed.models.catalog import as_adaptation
from filmfed.models.extractor import Extractor
from filmfed.models.gradients import Batch, Gradients, Tensors
from filmfed.models.loss import Loss, each_alone
from filmfed.models.ops.layers import Layers
from filmfed.models.ops.norms import group_moments
from filmfed.models.weights import Weights, WeightSpec

FEATURE_NORM = (
    10.0  # Near that of raw features. Those of norm 1 are scaled to it, for the usual rates.
)


@dataclasses.dataclass(frozen=True)
class Normalization:
    """How features are normalized before the head. Nothing in it is trained by gradients.

    Attributes:
      kind: How each example is normalized by itself: "none", "l2" (to norm 1) or "group".
      groups: The number of groups of channels, for "group".
      offset: Is subtracted next, by channel. It must be public, or be covered by ε.
      scale: Multiplies last, by channel. It too must be public, or be covered by ε.
    """

    kind: str = "none"
    groups: int = 1
    offset: np.ndarray | None = None
    scale: np.ndarray | None = None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if self.kind == "l2":
            x = tf.math.l2_normalize(x, list(range(1, x.shape.rank)))
        elif self.kind == "group":
            if x.shape[-1] % self.groups:
                raise InputError(f"{self.groups} groups do not divide {x.shape[-1]} channels.")
            shape = [-1, *[1] * (x.shape.rank - 2), x.shape[-1]]
            mean, variance = (tf.reshape(value, shape) for value in group_moments(x, self.groups))
            x = (x - mean) * tf.math.rsqrt(variance + 1e-5)
        if self.offset is not None:
            x -= self.offset.astype(np.float32)
        return x if self.scale is None else x * self.scale.astype(np.float32)

    def head_after(self, kernel: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the head on these features that acts as the given one does on those of norm 1."""
        if self.kind == "group":  # Up to the mean that it subtracts, which is small.
            kernel = kernel / math.sqrt(len(kernel))
        if self.offset is not None:
            bias = bias + self.offset @ kernel
        if self.scale is not None:
            kernel = kernel / self.scale[:, None]
        return kernel.astype(np.float32), bias.astype(np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier:
    """The function from weights and inputs to logits. It holds no trainable state.

    Attributes:
      extractor: The backbone, or None when the inputs are features already.
      adaptation: What of the extractor is trained: an `Adaptation`, or the name of one.
      seed: The public seed of the weights that the adaptation adds.
      constants: Stored values in place of the adaptation's own constants.
      feature_shape: The shape of one example's features.
      num_classes: The number of logits.
      multi_label: Whether the outputs are sigmoids, in place of a softmax.
      normalization: How features are normalized before the head.
      cnn: Whether a small convolutional network comes before the dense layers.
      hidden_units: The width of a tanh layer before the output, or 0 for none.
      has_head: False if the extractor gives the logits itself.
      own_loss: The user's loss, in place of the cross-entropy.
      text_head: The "kernel" and "bias", on features of norm 1, at which a linear head starts.
    """

    extractor: Extractor | None
    adaptation: Adaptation | str = "head"
    seed: int = 0
    constants: Weights | None = None
    feature_shape: tuple[int, ...]
    num_classes: int
    multi_label: bool = False
    normalization: Normalization = dataclasses.field(default_factory=Normalization)
    cnn: bool = False
    hidden_units: int = 0
    has_head: bool = True
    own_loss: Loss | None = None
    text_head: Weights | None = None

    def __post_init__(self) -> None:
        normalizes = self.normalization.kind != "none" or self.normalization.offset is not None
        if not self.has_head and (normalizes or self.cnn or self.hidden_units):
            raise InputError(
                "Your model gives the logits itself, so it has no features to normalize or to put "
                "a head on. Pass it as `backbone` for that."
            )

    @functools.cached_property
    def adapted(self) -> AdaptedWeights:
        """The weights that the adaptation trains and adds."""
        adaptation = as_adaptation(self.adaptation)
        extractor = self.extractor
        if not extractor:
            return AdaptedWeights(adaptation, {}, {}, {})
        adapted = AdaptedWeights.of(adaptation, extractor.sites, extractor.frozen, self.seed)
        if adaptation.adapts_backbone and not adapted.initial:
            raise InputError(
                f"--model_type={extractor.model_type} has nothing for "
                f"--adaptation={adaptation.name} to train. Use --adaptation=head."
            )
        return dataclasses.replace(adapted, constants=self.constants or adapted.constants)

    def starting_from(self, text_head: Weights) -> "Classifier":
        """Returns the classifier whose head starts there, and so reads features of one norm."""
        normalization = Normalization(
            "l2", scale=np.full(self.feature_shape, FEATURE_NORM, np.float32)
        )
        return dataclasses.replace(self, text_head=text_head, normalization=normalization)

    def statistics(self) -> Weights:
        """Returns the "offset" and the "scale" of the normalization, of those that it has."""
        found = {"offset": self.normalization.offset, "scale": self.normalization.scale}
        return {name: value for name, value in found.items() if value is not None}

    def with_statistics(self, arrays: Mapping[str, np.ndarray]) -> "Classifier":
        """Returns the classifier with the "offset" and the "scale" among these arrays."""
        normalization = dataclasses.replace(
            self.normalization, offset=arrays.get("offset"), scale=arrays.get("scale")
        )
        return dataclasses.replace(self, normalization=normalization)

    @property
    def adapts_backbone(self) -> bool:
        """Whether anything in the extractor is trained."""
        return self.adapted.adaptation.adapts_backbone

    @property
    def shares_backbone(self) -> bool:
        """Whether a batch can hold more than one group."""
        return self.adapted.adaptation.shares_backbone

    @functools.cached_property
    def _cnn(self) -> Outline:
        if self.cnn:
            return Outline.of(small_cnn, self.feature_shape)
        return Outline({}, (math.prod(self.feature_shape),))

    @property
    def _dense_layers(self) -> list[str]:
        if not self.has_head:
            return []
        return ["hidden", "head"] if self.hidden_units else ["head"]

    def initial_weights(self, seed: int = 0) -> Weights:
        """Returns the starting values of the trained weights, sorted by name.

        The output layer starts at zero or at the `text_head`. Any other layers of the head are
        drawn from `seed`.
        """
        weights = {name: value.copy() for name, value in self.adapted.initial.items()}
        weights |= self._cnn.random_weights(seed)
        (width,) = self._cnn.output_shape
        if self.hidden_units:
            spec = WeightSpec((width, self.hidden_units))
            width = self.hidden_units
            weights["hidden.weight"] = spec.initial(generator(seed, "hidden"))
            weights["hidden.bias"] = np.zeros(width, np.float32)
        if self.has_head:
            weights["head.weight"] = np.zeros((width, self.num_classes), np.float32)
            weights["head.bias"] = np.zeros(self.num_classes, np.float32)
        if self.text_head:
            weights["head.weight"], weights["head.bias"] = self.normalization.head_after(
                **self.text_head
            )
        return dict(sorted(weights.items()))

    def batch_spec(self) -> Batch:
        """Returns the types and shapes of a batch whose inputs the host has prepared."""
        inputs = tf.TensorSpec([None, *self.feature_shape], tf.float32)
        if self.extractor:
            size = self.extractor.image_size
            inputs = tf.TensorSpec([None, size, size, 3], tf.uint8)
        return Batch(
            inputs,
            tf.TensorSpec([None, self.num_classes] if self.multi_label else [None], tf.int32),
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None if self.shares_backbone else 1, None], tf.int32),
        )

    def logits(self, weights: Mapping[str, tf.Tensor], inputs: Any) -> tf.Tensor:
        """Returns the logits [examples, classes] of one model, whose weights have no group axis."""
        x = y = self._vectors(self._below_dense(weights), inputs)
        for layer in self._dense_layers:
            y = tf.matmul(x, weights[f"{layer}.weight"]) + weights[f"{layer}.bias"]
            x = tf.tanh(y)
        return y

    def gradients(self, weights: Mapping[str, tf.Tensor], batch: Batch) -> Gradients:
        """Returns the loss and the gradient of each example in a batch, by group.

        Args:
          weights: Each has a leading axis, with one entry for each group or one that all share.
          batch: The groups' examples.
        """
        adapted = self._below_dense(weights)
        whole = [
            name for name in adapted if not self.shares_backbone and name not in self._cnn.specs
        ]
        adapted = {
            name: value[0] if name in whole else _for_each_example(value, batch)
            for name, value in adapted.items()
        }
        inputs, outputs = {}, {}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(adapted)
            x = y = batch.by_group(self._vectors(adapted, batch.inputs))
            for layer in self._dense_layers:
                y = _matmul(x, weights[f"{layer}.weight"]) + weights[f"{layer}.bias"][:, None]
                tape.watch(y)
                inputs[f"{layer}.weight"], outputs[layer] = x, y
                x = tf.tanh(y)
            loss = self._loss_by_slot(batch, y)
        below, at_outputs = tape.gradient(loss, (adapted, outputs), unconnected_gradients="zero")
        errors = {
            name: value[None, None] if name in whole else batch.by_group(value)
            for name, value in below.items()
        }
        for layer, value in at_outputs.items():
            errors[f"{layer}.weight"] = errors[f"{layer}.bias"] = value
        return Gradients(loss, errors, inputs)

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Returns each example's loss: the user's own, or else the cross-entropy.

        `logits` is [..., classes], and the result [...]. `labels` is [...], or for multi-label data
        [..., classes], where the cross-entropy is the mean over the classes.
        """
        if self.own_loss:
            rows = tf.reshape(labels, [-1, self.num_classes] if self.multi_label else [-1])
            losses = each_alone(self.own_loss, rows, tf.reshape(logits, [-1, self.num_classes]))
            return tf.reshape(losses, tf.shape(logits)[:-1])
        if self.multi_label:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            return tf.reduce_mean(losses, -1)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def _loss_by_slot(self, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        labels = batch.by_group(batch.labels)
        if not self.own_loss:
            return self.loss(labels, logits) * batch.filled()
        # A user's loss may be NaN in an empty slot, which a product with zero would keep.
        filled = batch.layout >= 0
        return tf.where(filled, self.loss(labels, tf.where(filled[..., None], logits, 0.0)), 0.0)

    def features(self, adapted: Tensors, inputs: Any) -> tf.Tensor:
        """Returns normalized features [examples, *feature_shape], under the trained weights given.

        `inputs` are features, images at the model's size, or what a feed gives.
        """
        if self.extractor:
            images = shown(inputs, self.extractor.image_size)
            inputs = self.extractor.features(images, *self.adapted.split(adapted))
        return self.normalization(tf.convert_to_tensor(gathered(inputs)))

    def _below_dense(self, weights: Mapping[str, tf.Tensor]) -> Tensors:
        dense = {f"{layer}.{part}" for layer in self._dense_layers for part in ("weight", "bias")}
        return {name: value for name, value in weights.items() if name not in dense}

    def _vectors(self, adapted: Tensors, inputs: Any) -> tf.Tensor:
        x = self.features(adapted, inputs)
        if self.cnn:
            x = small_cnn(Layers(None, adapted), x)
        return tf.reshape(x, [-1, *self._cnn.output_shape])


def _for_each_example(values: tf.Tensor, batch: Batch) -> tf.Tensor:
    return tf.gather(values, tf.zeros_like(batch.owners) if values.shape[0] == 1 else batch.owners)


def _matmul(x: tf.Tensor, kernels: tf.Tensor) -> tf.Tensor:
    if kernels.shape[0] != 1:
        return tf.matmul(x, kernels)
    y = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), kernels[0])
    return tf.reshape(y, [tf.shape(x)[0], tf.shape(x)[1], kernels.shape[-1]])


class Model(NamedTuple):
    """A classifier with trained weights. The classifier holds any statistics of the features."""

    classifier: Classifier
    weights: Weights

    def arrays(self) -> Weights:
        """Returns the weights and the statistics by name, for a checkpoint."""
        return self.weights | self.classifier.statistics()

    @classmethod
    def from_arrays(cls, classifier: Classifier, arrays: Mapping[str, np.ndarray]) -> "Model":
        """Returns the inverse of `arrays`, given the classifier without its statistics."""
        weights = {name: arrays[name] for name in classifier.initial_weights()}
        return cls(classifier.with_statistics(arrays), weights)
