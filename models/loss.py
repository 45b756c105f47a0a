"""A user's own loss."""

from collections.abc import Callable, Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.keys import generator
from filmfed.models.purity import blamed_on, mixes_examples, refuse_state

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_EXAMPLES = 260  # Enough to show a loss that keeps only a batch's hardest examples.


def each_alone(loss: Loss, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns the loss of each example, [examples], for logits [examples, classes].

    It calls `loss` on batches of one, so that no example can affect another's loss or gradient.
    """

    def alone(example: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        value, gradient = _with_gradient(loss, example[0][None], example[1][None])
        return value[0], gradient[0]

    fixed = tf.stop_gradient(logits)
    values, gradients = tf.vectorized_map(
        tf.autograph.experimental.do_not_convert(alone), (labels, fixed), warn=False
    )

    @tf.custom_gradient
    def attached(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(values), lambda upstream: upstream[:, None] * gradients

    return attached(logits)


def check_loss(loss: Loss, num_classes: int, multi_label: bool) -> None:
    """Refuses a loss of the wrong shape, with state, or in which examples depend on each other."""
    rng = generator(0, "loss probe")
    logits = rng.standard_normal((_EXAMPLES, num_classes), np.float32)
    logits[-2:] *= 10
    labels = rng.integers(num_classes, size=_EXAMPLES, dtype=np.int32)
    if multi_label:
        labels = rng.integers(2, size=logits.shape, dtype=np.int32)

    def results(batch: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
        return traced(tf.gather(labels, list(batch)), tf.gather(logits, list(batch)))

    with blamed_on("The loss"):
        shape = tuple(np.shape(loss(tf.constant(labels), tf.constant(logits))))
        if shape != (_EXAMPLES,):
            raise InputError(
                f"The loss must return one number for each example, but for {_EXAMPLES} it "
                f"returned the shape {shape}. Do not average over the batch: for a Keras loss, "
                'pass reduction="none".'
            )
        traced = tf.function(
            lambda labels, logits: _with_gradient(loss, labels, logits), autograph=False
        ).get_concrete_function(
            tf.TensorSpec([None, *labels.shape[1:]], tf.int32), tf.TensorSpec([None, num_classes])
        )
        refuse_state(traced.graph.as_graph_def(), "The loss")
        if not all(np.isfinite(each).all() for each in results(range(_EXAMPLES - 2))):
            raise InputError(
                "The loss or its gradient is not finite on made-up logits. It gets logits, which "
                "may be negative, and not probabilities."
            )
        if mixes_examples(results, _EXAMPLES):
            raise InputError(
                "One example's loss depends on the rest of its batch, which would void the "
                "guarantee. Use no mean, count or ranking over the batch."
            )


def _with_gradient(loss: Loss, labels: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(logits)
        values = tf.cast(loss(labels, logits), tf.float32)
    gradients = tape.gradient(values, logits)
    if gradients is None:
        raise InputError("The loss has no gradient with respect to the logits.")
    return values, tf.convert_to_tensor(gradients)
