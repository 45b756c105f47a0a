"""The whole round as a TFF `LearningProcess`: local training, aggregation and the server's step."""

import collections
from typing import Any, NamedTuple

from filmfed.backend import tf
from filmfed.fl.tff_bridge.aggregation import create_process, next_of
from filmfed.fl.tff_bridge.client_update import client_update, keras_gradients
from filmfed.fl.tff_bridge.context import tff
from filmfed.fl.tff_bridge.optimizer import descend, ordered_specs
from filmfed.layout import Layout
from filmfed.models.classifier import Classifier
from filmfed.spec.methods import RoundsSpec


class ServerState(NamedTuple):
    """The process's state: the weights, TFF's states of two parts, and the rounds so far."""

    weights: Any
    optimizer: Any
    aggregator: Any
    rounds: Any


def learning_process(
    classifier: Classifier, spec: RoundsSpec, aggregator: Any, optimizer: Any, *, as_vector: bool
) -> Any:
    """Returns federated averaging of a classifier's Keras model, as a `LearningProcess`.

    Args:
      classifier: The model. A client's dataset has batches of its inputs and labels.
      spec: The local training, and the decay of the server's learning rate.
      aggregator: A TFF aggregation factory. If it takes weights, they are the clients' examples.
      optimizer: The server's `tff.learning.optimizers.Optimizer`.
      as_vector: Whether the aggregator gets an update as one vector, as a mechanism needs it.
    """
    weights = classifier.initial_weights()
    gradients_of = keras_gradients(classifier)
    specs = ordered_specs(weights)
    layout = Layout(specs)
    weights_type = tff.types.tensorflow_to_type(specs)
    sent_type = tff.types.tensorflow_to_type(tf.TensorSpec([layout.size]) if as_vector else specs)
    aggregation = create_process(aggregator, sent_type)
    batch = classifier.batch_spec()
    data_type = tff.SequenceType(tff.types.tensorflow_to_type((batch.inputs, batch.labels)))

    @tff.tensorflow.computation
    def initial_model() -> tuple[Any, Any, tf.Tensor]:
        values = collections.OrderedDict((name, tf.constant(weights[name])) for name in specs)
        return values, optimizer.initialize(specs), tf.zeros([])

    @tff.federated_computation
    def initialize() -> Any:
        values, optimizer_state, rounds = tff.federated_eval(initial_model, tff.SERVER)
        state = ServerState(values, optimizer_state, aggregation.initialize(), rounds)
        return tff.federated_zip(state)

    @tff.tensorflow.computation
    def train_client(start: Any, rounds: tf.Tensor, batches: tf.data.Dataset) -> tuple[Any, ...]:
        train = tf.function(
            lambda *x: client_update(gradients_of, spec.client, *x), autograph=False
        )
        update, examples, loss = train(start, rounds, batches)
        vector, counts = _screened(layout.join(update), examples, loss)
        return vector if as_vector else layout.split(vector), examples, counts

    @tff.tensorflow.computation
    def step(state: Any, values: Any, mean: Any, rounds: tf.Tensor) -> tuple[Any, ...]:
        mean = layout.split(mean) if as_vector else mean
        return *descend(optimizer, state, values, mean, spec.server.decay, rounds), rounds + 1

    state_type = initialize.type_signature.result

    @tff.federated_computation(state_type, tff.FederatedType(data_type, tff.CLIENTS))
    def next_round(state: Any, client_data: Any) -> Any:
        start, rounds = map(tff.federated_broadcast, (state.weights, state.rounds))
        update, examples, counts = tff.federated_map(train_client, (start, rounds, client_data))
        mean = next_of(aggregation, state.aggregator, update, examples)
        optimizer_state, values, rounds = tff.federated_map(
            step, (state.optimizer, state.weights, mean.result, state.rounds)
        )
        metrics = collections.OrderedDict(
            clients=tff.federated_sum(counts), aggregator=mean.measurements
        )
        state = tff.federated_zip(ServerState(values, optimizer_state, mean.state, rounds))
        return tff.learning.templates.LearningProcessOutput(state, tff.federated_zip(metrics))

    @tff.tensorflow.computation(state_type.member)
    def get_weights(state: ServerState) -> Any:
        return state.weights

    @tff.tensorflow.computation(state_type.member, weights_type)
    def set_weights(state: ServerState, values: Any) -> ServerState:
        return state._replace(weights=values)

    return tff.learning.templates.LearningProcess(initialize, next_round, get_weights, set_weights)


def _screened(update: tf.Tensor, examples: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Zeroes an update whose float32 norm is not finite, which clipping would turn into NaN."""
    is_finite = tf.math.is_finite(tf.linalg.global_norm([update]))  # The norm that the clip takes.
    is_counted = is_finite & tf.math.is_finite(loss)
    return tf.where(is_finite, update, 0.0), collections.OrderedDict(
        count=1.0,
        non_finite=1 - tf.cast(is_finite, tf.float32),
        examples=tf.where(is_counted, examples, 0.0),
        loss=tf.where(is_counted, loss, 0.0),
    )
