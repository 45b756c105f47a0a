"""DP-DFA (Ohana et al., 2021): a fixed random matrix carries the error to the hidden layer.

With errors e clipped to τe, each layer's input clipped to τh, and a matrix of spectral norm β,
an example contributes at most S = τe √((1 + τh²)(1 + β²)) to both layers together. S is the
mechanism's clip norm, so every coordinate of both layers gets noise zS.
"""

import dataclasses
import math

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.normalizers import flattened
from filmfed.keys import generator
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch, Gradients, Tensors
from filmfed.spec.methods import DescentSpec


def feedback_matrix(classes: int, units: int, norm: float, seed: int) -> np.ndarray:
    """Returns a random [classes, units] matrix, every singular value of which is `norm`.

    So no direction of error falls short of the bound.
    """
    drawn = generator(seed, "feedback").standard_normal((classes, units))
    left, _, right = np.linalg.svd(drawn, full_matrices=False)
    return (norm * left @ right).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Feedback:
    """Stands in for `Classifier.gradients`, for a head of two layers.

    Attributes:
      matrix: Carries an error to the hidden layer, [classes, units].
      error_clip: The bound τe on the norm of an error.
      activation_clip: The bound τh on the norm of a layer's input.
      sigmoid: Whether errors are of a sigmoid's outputs, as they always are with multi-label data.
    """

    matrix: np.ndarray
    error_clip: float
    activation_clip: float
    sigmoid: bool

    def __call__(self, classifier: Classifier, weights: Tensors, batch: Batch) -> Gradients:
        def dense(layer: str, x: tf.Tensor) -> tf.Tensor:
            return x @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"][:, None]

        labels = batch.by_group(batch.labels)
        x = batch.by_group(flattened(classifier.features({}, batch.inputs)))
        hidden = tf.tanh(dense("hidden", x))
        logits = dense("head", hidden)

        multi_label = classifier.multi_label
        predicted = tf.sigmoid(logits) if multi_label or self.sigmoid else tf.nn.softmax(logits)
        wanted = (
            tf.cast(labels, tf.float32) if multi_label else tf.one_hot(labels, logits.shape[-1])
        )
        error = tf.clip_by_norm(predicted - wanted, self.error_clip, -1) * batch.filled()[..., None]
        fed_back = error @ self.matrix * (1 - tf.square(hidden))
        return Gradients(
            loss=classifier.loss(labels, logits) * batch.filled(),
            errors={
                "hidden.weight": fed_back,
                "hidden.bias": fed_back,
                "head.weight": error,
                "head.bias": error,
            },
            inputs={
                "hidden.weight": tf.clip_by_norm(x, self.activation_clip, -1),
                "head.weight": tf.clip_by_norm(hidden, self.activation_clip, -1),
            },
        )


class FeedbackAlignment(Descent):
    """DP-SGD on a head of two layers, with `Feedback` in place of the gradient."""

    def gradients(self) -> Feedback:
        """Returns the feedback rule, whose error clip makes its bound equal the clip norm."""
        assert isinstance(self.method, DescentSpec) and self.method.feedback
        settings, model = self.method.feedback, self.classifier
        gain = math.sqrt((1 + settings.activation_clip**2) * (1 + settings.feedback_norm**2))
        return Feedback(
            feedback_matrix(
                model.num_classes, model.hidden_units, settings.feedback_norm, self.job.spec.seed
            ),
            error_clip=self.clip() / gain,
            activation_clip=settings.activation_clip,
            sigmoid=settings.feedback_output == "sigmoid",
        )
