"""`--engine=tff`: a run's rounds as calls of a TFF `LearningProcess`."""

import functools
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.errors import InputError
from filmfed.fl.engine.clipping import ClientTotals
from filmfed.fl.engine.schedule import Schedule
from filmfed.fl.round import draw_cohort
from filmfed.fl.server import Server
from filmfed.fl.simulation import Simulation
from filmfed.fl.tff_bridge.context import InProcessContext, tff
from filmfed.fl.tff_bridge.private_mean import PrivateMean
from filmfed.fl.tff_bridge.process import learning_process
from filmfed.fl.tff_bridge.values import as_python, from_python, leaves
from filmfed.models.catalog import HUB
from filmfed.models.saving.keras_models import trainable_model
from filmfed.privacy.plan import Plan
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.training.loop import Row


def check_tff_engine(simulation: Simulation, plan: Plan | None) -> None:
    """Refuses, before a run begins, what only the batched engine can do."""
    spec, parts, classifier = simulation.spec, simulation.parts, simulation.classifier
    if not spec.total_rounds:
        raise _refusal("the closed form, which has no rounds")
    reads_images = classifier.extractor is not None
    for what, is_asked in {
        "an audit": spec.audit,
        "on Ray workers": simulation.task.execution.workers.uses_ray,
        "a client rule other than local SGD": parts.client_rule or spec.rounds.client.rule != "sgd",
        "compression": parts.codec or spec.rounds.codec,
        "an aggregator that is not a TFF factory": parts.aggregator_function,
        "a mechanism that changes what clients send": plan and plan.mechanism.changes_messages,
        "in mixed precision": reads_images and spec.model.mixed_precision,
        "a hub model on uncached images": reads_images and spec.model.backbone.model_type == HUB,
    }.items():
        if is_asked:
            raise _refusal(what)
    try:
        trainable_model(classifier, classifier.initial_weights())
    except InputError as error:
        raise _refusal(f"this model. {str(error).rstrip('.')}") from None


def _refusal(what: str) -> InputError:
    return InputError(f"--engine=tff cannot run {what}. Use --engine=batched.")


class TffRound:
    """Runs each round by the process's `next`, on the host, one client at a time.

    Between rounds the process's state rests in the run's `Server`, which the batched engine uses
    too. So both read and write the same checkpoints.

    Args:
      simulation: The model and its clients.
      server: The aggregator and the optimizer, with their state.
      sampler: Draws the cohorts.
      secret: The sampler's randomness.
    """

    def __init__(
        self, simulation: Simulation, server: Server, sampler: Sampler, secret: Secret
    ) -> None:
        spec, federation = simulation.spec.rounds, simulation.federation
        self.server = server
        self._draw = functools.partial(draw_cohort, sampler, spec.mechanism.client_dropout, secret)
        self._schedule = Schedule(federation.clients, spec.client)
        self._inputs = simulation.task.inputs(federation.train, training=True)
        self._context = InProcessContext()
        with tf.device(HOST):
            self.process = learning_process(
                simulation.classifier,
                spec,
                server.aggregation.factory,
                server.optimizer.optimizer,
                as_vector=isinstance(server.aggregation, PrivateMean),
            )
        self._state_type = self.process.state_type
        names = {path: name for name, path in server.aggregation.paths.items()}
        self._names = [names.get(path, path) for path, _ in leaves(self._state_type)]
        self._initial = self._by_name(self._run(self.process.initialize))

    def step(self, index: int) -> Row:
        """Runs the round after `index` finished ones, and returns its row of metrics."""
        sampled, cohort = self._draw(index)
        server, broadcast = self.server, self.server.broadcast(index)
        if server.abandons(len(cohort)):
            return server.metrics(broadcast, len(sampled), len(cohort), None)

        arrays, secrets = server.state()
        before = self._initial | arrays | secrets | {"rounds": float(index)}
        state = as_python([before[name] for name in self._names], self._state_type)
        # A generator, so that only one client's images are in memory.
        datasets = (self._dataset(client, index) for client in cohort)
        state, metrics = self._run(self.process.next, state, datasets)
        after = self._by_name(state)
        server.restore({name: after[name] for name in arrays | secrets})

        sums = dict(metrics["clients"])
        totals = ClientTotals(clients=sums.pop("count"), **sums, unclipped=None, weight=None)
        return server.metrics(broadcast, len(sampled), len(cohort), totals)

    def _dataset(self, client: int, index: int) -> tf.data.Dataset:
        """Returns the batches of all of a client's local epochs in round `index`."""
        positions, views = self._schedule.visits(np.array([client]), index)
        labels = self._inputs.split.labels[positions].astype(np.int32)
        examples = tf.data.Dataset.from_tensor_slices((self._inputs.read(positions, views), labels))
        return examples.batch(self._schedule.spec.batch_size)

    def _run(self, computation: Any, *arguments: Any) -> Any:
        # Whatever context the user has set: the noise is drawn by a callback into this process.
        with tf.device(HOST), tff.framework.get_context_stack().install(self._context):
            return computation(*arguments)

    def _by_name(self, state: Any) -> dict[str, Any]:
        """Returns the state's tensors by the names that they have in a checkpoint."""
        with tf.device(HOST):
            tensors = tf.nest.flatten(from_python(state, self._state_type))
        return dict(zip(self._names, tensors, strict=True))
