"""The whole round as a TFF `LearningProcess`: local training, aggregation and the server's step."""

import collections
import math
from typing import Any, NamedTuple

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.fl.clients.local_training import LocalState, LocalTraining, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.clients.sgd import Sgd
from filmfed.fl.engine.program import local_weights
from filmfed.fl.tff_bridge.aggregation import create_process, next_of
from filmfed.fl.tff_bridge.optimizer import build_server_optimizer, descend, ordered_specs
from filmfed.fl.tff_bridge.private_mean import private_mean_factory
from filmfed.fl.tff_bridge.runtime import tff
from filmfed.layout import Layout
from filmfed.models.backbones.backbone import load_backbone
from filmfed.models.catalog import HUB
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.privacy.secret import Secret
from filmfed.spec.configs.federated import FederatedConfig
from filmfed.spec.plans import federated_plan
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec

_ONLY_IN_TRAIN = (
    "client_rule",
    "compression",
    "client_dropout",
    "client_learning_rate_decay",
    "server_learning_rate_decay",
)


class ServerState(NamedTuple):
    """The state of the learning process: the weights, and TFF's states of two parts."""

    weights: Any
    optimizer: Any
    aggregator: Any


def build_learning_process(
    config: FederatedConfig,
    *,
    num_classes: int,
    population: int,
    multi_label: bool = False,
    aggregator: Any = None,
    server_optimizer: Any = None,
) -> Any:
    """Returns the process that `train` runs, for your own loop, one client at a time.

    You draw the cohorts, so the guarantee holds only if you draw them as the config's sampler
    does. With noise, `next` refuses to go past the config's rounds.

    Args:
      config: The model, the local training, the server and the budget.
      num_classes: The model's outputs.
      population: The clients for whom the noise is calibrated.
      multi_label: Whether a label is a row of zeros and ones.
      aggregator: A TFF aggregation factory, in place of the config's mechanism.
      server_optimizer: A `tff.learning.optimizers.Optimizer`, in place of the config's.

    Returns:
      A `tff.learning.templates.LearningProcess`. A client's data is a `tf.data.Dataset` of
      batches: uint8 images of shape [batch, side, side, 3] at the model's side, and int32 labels.
    """
    own = {"aggregator": aggregator, "server_optimizer": server_optimizer}
    if aggregator is not None and not config.is_given("noise_multiplier"):
        config = config.changed(epsilon=math.inf)  # It takes the place of any mechanism.
    request = Request("fl-train", config, frozenset(x for x in own if own[x] is not None))
    spec: FederatedSpec = request.spec
    if spec.model.backbone.model_type == HUB or spec.closed_form or request.is_automatic:
        raise InputError("A hub model, auto and the closed-form head run only through `train`.")
    if given := [name for name in _ONLY_IN_TRAIN if config.is_given(name)]:
        raise InputError(f"--{given[0]} runs only through `train`.")
    rounds = spec.rounds
    backbone = load_backbone(spec.model.backbone, seed=spec.seed)
    classifier = Classifier(
        extractor=backbone,
        adaptation=spec.model.adaptation,
        seed=spec.seed,
        feature_shape=backbone.feature_shape,
        num_classes=num_classes,
        multi_label=multi_label,
    )
    weights = classifier.initial_weights()
    specs = ordered_specs(weights)
    layout, as_vector = Layout(specs), False
    if aggregator is None:
        _, plan = federated_plan(spec, population, layout.size)
        aggregator = tff.aggregators.MeanFactory(no_nan_division=True)
        if plan:
            secret = Secret(config.noise_seed).branch(request.noise_key(), plan.noise_key())
            aggregator = private_mean_factory(rounds, plan, layout.size, secret, plan.steps)
            as_vector = True
    optimizer = server_optimizer or build_server_optimizer(rounds.server)
    weights_type = tff.types.tensorflow_to_type(specs)
    sent_type = tff.types.tensorflow_to_type(tf.TensorSpec([layout.size]) if as_vector else specs)
    aggregation = create_process(aggregator, sent_type)
    batch = classifier.batch_spec()
    data_type = tff.SequenceType(tff.types.tensorflow_to_type((batch.inputs, batch.labels)))
    training = LocalTraining(Sgd(rounds.client), rounds.client, weights)

    @tff.tensorflow.computation
    def initial_model() -> tuple[Any, Any]:
        values = collections.OrderedDict((name, tf.constant(weights[name])) for name in specs)
        return values, optimizer.initialize(specs)

    @tff.federated_computation
    def initialize() -> Any:
        values, optimizer_state = tff.federated_eval(initial_model, tff.SERVER)
        return tff.federated_zip(ServerState(values, optimizer_state, aggregation.initialize()))

    @tff.tensorflow.computation(weights_type, data_type)
    def train_client(start: Any, batches: tf.data.Dataset) -> tuple[Any, tf.Tensor, Any]:
        update, examples, loss = _train_alone(classifier, training, dict(start), batches)
        vector, counts = _screened(layout.join(update), examples, loss)
        return vector if as_vector else layout.split(vector), examples, counts

    @tff.tensorflow.computation
    def step(state: Any, values: Any, mean: Any) -> tuple[Any, Any]:
        return descend(optimizer, state, values, layout.split(mean) if as_vector else mean)

    state_type = initialize.type_signature.result

    @tff.federated_computation(state_type, tff.FederatedType(data_type, tff.CLIENTS))
    def next_round(state: Any, client_data: Any) -> Any:
        start = tff.federated_broadcast(state.weights)
        update, examples, counts = tff.federated_map(train_client, (start, client_data))
        mean = next_of(aggregation, state.aggregator, update, examples)
        optimizer_state, values = tff.federated_map(
            step, (state.optimizer, state.weights, mean.result)
        )
        metrics = collections.OrderedDict(
            clients=tff.federated_sum(counts), aggregator=mean.measurements
        )
        state = tff.federated_zip(ServerState(values, optimizer_state, mean.state))
        return tff.learning.templates.LearningProcessOutput(state, tff.federated_zip(metrics))

    @tff.tensorflow.computation(state_type.member)
    def get_weights(state: ServerState) -> Any:
        return state.weights

    @tff.tensorflow.computation(state_type.member, weights_type)
    def set_weights(state: ServerState, values: Any) -> ServerState:
        return state._replace(weights=values)

    return tff.learning.templates.LearningProcess(initialize, next_round, get_weights, set_weights)


def _train_alone(
    classifier: Classifier, training: LocalTraining, start: Any, batches: tf.data.Dataset
) -> tuple[Any, tf.Tensor, tf.Tensor]:
    """Returns one client's update, its number of examples, and their summed loss."""

    def step(so_far: Any, pair: tuple[tf.Tensor, tf.Tensor]) -> Any:
        state, seen, loss = so_far
        count = tf.shape(pair[1])[0]
        batch = Batch(*pair, tf.zeros([count], tf.int32), tf.range(count)[None])
        gradients = classifier.gradients(local_weights(start, state), batch)
        examples = tf.cast(count, tf.float32)[None]
        broadcast = Broadcast(start, {}, 0.0, [])
        client = Participants(examples, None, None, tf.zeros([1, 0]))
        after = training.step(broadcast, state, client, gradients, examples)
        after = tf.nest.map_structure(lambda x, like: tf.reshape(x, like.shape), after, state)
        return after, seen + examples[0], loss + tf.reduce_sum(gradients.loss)

    first: tuple[LocalState, float, float] = training.state.zeros(1), 0.0, 0.0
    state, examples, loss = batches.reduce(first, tf.autograph.experimental.do_not_convert(step))
    return state.update, examples, loss


def _screened(update: tf.Tensor, examples: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Zeroes an update whose float32 norm is not finite, which clipping would turn into NaN."""
    is_finite = tf.math.is_finite(tf.norm(update))
    is_counted = is_finite & tf.math.is_finite(loss)
    return tf.where(is_finite, update, 0.0), collections.OrderedDict(
        count=1.0,
        non_finite=1 - tf.cast(is_finite, tf.float32),
        examples=tf.where(is_counted, examples, 0.0),
        loss=tf.where(is_counted, loss, 0.0),
    )
