"""One client's local SGD on a Keras model, as a function that TFF can serialize."""

from collections.abc import Callable
from typing import Any

from filmfed.backend import tf
from filmfed.fl.tff_bridge.optimizer import ordered_specs
from filmfed.fl.tff_bridge.runtime import tff
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Tensors
from filmfed.models.own.graphs import PureGraph
from filmfed.models.own.keras_variables import tf_variable
from filmfed.models.saving.keras_models import logits_of, trainable_model
from filmfed.spec.methods import ClientSpec

LossAndGradients = Callable[[Tensors, tf.Tensor, tf.Tensor], tuple[tf.Tensor, Tensors]]


def keras_gradients(classifier: Classifier) -> LossAndGradients:
    """Returns a function from weights, inputs and labels to the mean loss and its gradients.

    It is a trace of the classifier's Keras model. TFF cannot serialize a variable that was made
    outside a computation, so the trainable ones become arguments, and the others constants.
    """
    weights = classifier.initial_weights()
    model, named = trainable_model(classifier, weights)
    variables = {name: tf_variable(named[name]) for name in weights}

    def on_batch(inputs: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            logits = logits_of(model, inputs)
            loss = tf.reduce_mean(classifier.loss(labels, logits))
        found = tape.gradient(loss, variables, unconnected_gradients="zero")
        return [loss, *(tf.reshape(found[name], x.shape) for name, x in weights.items())]

    batch = classifier.batch_spec()
    traced = tf.function(on_batch, autograph=False).get_concrete_function(
        batch.inputs, batch.labels
    )
    names = {id(variable.handle): name for name, variable in variables.items()}
    graph = PureGraph.of(traced, [names.get(id(x)) for x in traced.captured_inputs]).function()

    def loss_and_gradients(values: Tensors, *examples: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        shaped = {name: tf.reshape(values[name], x.shape) for name, x in variables.items()}
        loss, *gradients = graph(examples, shaped)
        return loss, dict(zip(weights, gradients, strict=True))

    return loss_and_gradients


def client_update(
    gradients_of: LossAndGradients,
    spec: ClientSpec,
    start: Tensors,
    round_index: tf.Tensor,
    batches: tf.data.Dataset,
) -> tuple[Tensors, tf.Tensor, tf.Tensor]:
    """Returns what local SGD adds to the weights `start`, the examples seen, and their total loss.

    `round_index`, a float32, is the number of earlier rounds, over which the learning rate decays.
    It must be traced in a `tf.function`.
    """
    optimizer = tff.learning.optimizers.build_sgdm(spec.learning_rate, spec.momentum or None)
    decay = tf.pow(spec.decay, round_index)
    iterator = iter(batches)  # `Dataset.reduce` would prepare the step anew for every client.

    # It steps the update, because a difference of float32 weights would round small ones away.
    def step(batch: Any, state: Any, update: Tensors, seen: tf.Tensor, total: tf.Tensor) -> Any:
        inputs, labels = batch.get_value()
        weights = {name: start[name] + update[name] for name in start}
        loss, gradients = gradients_of(weights, inputs, labels)
        for name, gradient in gradients.items():
            if spec.clipnorm:
                gradient = tf.clip_by_norm(gradient, spec.clipnorm)
            if spec.proximal_strength:
                gradient += spec.proximal_strength * update[name]
            gradients[name] = gradient if spec.decay == 1 else decay * gradient
        state, update = optimizer.next(state, update, gradients)
        count = tf.cast(tf.shape(labels)[0], tf.float32)
        return iterator.get_next_as_optional(), state, update, seen + count, total + count * loss

    state = optimizer.initialize(dict(ordered_specs(start)))
    zeros = {name: tf.zeros_like(value) for name, value in start.items()}
    first = iterator.get_next_as_optional(), state, zeros, 0.0, 0.0
    *_, update, examples, loss = tf.while_loop(
        lambda batch, *_: batch.has_value(), step, first, parallel_iterations=1
    )
    return update, examples, loss
