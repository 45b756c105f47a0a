"""Tries a user's own client rule on made-up clients, before anything is trained."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.fl.clients.local_training import LocalTraining
from filmfed.fl.clients.rule import Broadcast, Client, MeanGradient
from filmfed.keys import generator
from filmfed.layout import Layout
from filmfed.models.gradients import Gradients
from filmfed.models.purity import blamed_on, mixes_examples, refuse_state

_WHAT = "The client rule"
_SCALES = (1.0, 1.0, 1.0, 1e4, 1e-4)  # Of each made-up client's tensors.


class _MadeUpClient(Client):
    def is_among(self, ids: Iterable[str]) -> tf.Tensor:
        """Counts even ids too, so that what a rule does for named clients is also tried."""
        return super().is_among(ids) | (self.id % 2 == 0)


def _as_clients(training: LocalTraining) -> Callable[[tf.Tensor, tf.Tensor], Any]:
    """Returns a function that calls all that a client does, from gradients and counts of steps.

    Its arguments are [clients, weights] and [clients].
    """
    rule = training.rule
    weights = _weights(training)
    broadcast = _broadcast(training)

    def as_client(rows: tf.Tensor, steps: tf.Tensor) -> Any:
        """Runs two rounds from zero, so that the rule meets only states that it made."""
        errors = {name: x[:, None] for name, x in weights.split(rows).items()}
        gradient = MeanGradient(Gradients(steps[:, None], errors, {}), tf.ones_like(steps), 0)
        count = tf.shape(rows)[0]
        start = training.state.zeros(count)
        kept = training.kept.zeros(count)
        ids = tf.cast(steps, tf.int64)
        for _ in range(2):
            client = _MadeUpClient(start.update, start.memory, kept, steps, ids)
            for _ in range(2):
                update, memory = rule.step(gradient, client, broadcast)
                client = _MadeUpClient(dict(update), memory, kept, steps, ids)
            message = rule.finish(client, broadcast)
            kept = rule.next_kept(client, message, broadcast)
        return client.memory, message, kept

    return as_client


def check_client_rule(training: LocalTraining) -> None:
    """Refuses a rule that returns wrong shapes, has state or randomness, or mixes clients."""
    weights = _weights(training)
    rng = generator(0, "client rule probe")
    values = np.array(_SCALES)[:, None] * rng.standard_normal((len(_SCALES), weights.size))
    with blamed_on(_WHAT):
        _check_forms(training, _broadcast(training))
        signature = tf.TensorSpec([None, weights.size]), tf.TensorSpec([None])
        function = tf.function(_as_clients(training), autograph=False)
        traced = function.get_concrete_function(*signature)
        refuse_state(traced.graph.as_graph_def(), _WHAT)

        def results(first_id: int, clients: Sequence[int]) -> Any:
            rows = tf.constant(values[list(clients)], tf.float32)
            return traced(rows, tf.constant(clients, tf.float32) + first_id)

        # Only the first client is watched, so it has an odd id and then an even one.
        if any(mixes_examples(functools.partial(results, x), len(_SCALES)) for x in (1, 2)):
            raise InputError(
                f"{_WHAT} gives one client a result that depends on the others, or that is not "
                "finite, which would void the guarantee. The first axis of every tensor is one of "
                "clients: take norms and means over the other axes alone."
            )


def placement_for(training: LocalTraining, placement: Placement) -> Placement:
    """Returns `placement`, or the uncompiled one if XLA cannot compile the rule."""
    gradients = tf.zeros([2, _weights(training).size])
    return placement.able_to_run(_WHAT, _as_clients(training), gradients, tf.ones([2]))


def _weights(training: LocalTraining) -> Layout:
    return Layout(training.state.specs.update)


def _broadcast(training: LocalTraining) -> Broadcast:
    return Broadcast(_weights(training).zeros(), training.shared.zeros(), tf.ones([]), [])


def _check_forms(training: LocalTraining, broadcast: Broadcast) -> None:
    rule = training.rule
    state = training.state.zeros(2)
    steps = tf.ones([2])
    errors = {name: x[:, None] for name, x in state.update.items()}
    gradient = MeanGradient(Gradients(steps[:, None], errors, {}), steps, 0)
    client = Client(
        state.update, state.memory, training.kept.zeros(2), steps, tf.ones([2], tf.int64)
    )
    stepped = rule.step(gradient, client, broadcast)
    _check_form("step", stepped, tuple(training.state.specs_with_rows(2)))
    message = rule.finish(client, broadcast)
    _check_form("finish", message, training.message.specs_with_rows(2))
    kept = rule.next_kept(client, message, broadcast)
    _check_form("next_kept", kept, training.kept.specs_with_rows(2))
    shared = rule.next_shared(training.shared.zeros(), training.message.zeros(), 0.5)
    _check_form("next_shared", shared, training.shared.specs)


def _check_form(method: str, found: Any, expected: Any) -> None:
    def form(nested: Any) -> Any:
        return tf.nest.map_structure(lambda x: f"{x.dtype.name}{list(x.shape)}", nested)

    if form(found) != form(expected):
        raise InputError(
            f"{_WHAT}'s `{method}` must return tensors like {form(expected)}, not {form(found)}."
        )
