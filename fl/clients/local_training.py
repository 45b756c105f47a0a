"""A `ClientRule` on one model, in the form that the engine batches."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from filmfed.backend import tf
from filmfed.fl.clients.rule import UPDATE, Broadcast, Client, ClientRule, MeanGradient, Slots
from filmfed.layout import Layout
from filmfed.models.gradients import Gradients, Tensors, leading
from filmfed.models.weights import Weights
from filmfed.spec.methods import ClientSpec


class LocalState(NamedTuple):
    """What changes from one local step to the next. Tensors have a leading axis of clients."""

    update: Tensors
    memory: Slots


class Participants(NamedTuple):
    """What is fixed of some clients during a round.

    Attributes:
      examples: [clients] in float32, those that each trains on. -1 marks a row with no client.
      ids: [clients] in int64, the hash of each one's id.
      keys: [clients, 2] in int64, a public seed for each.
      kept: [clients, numbers], what each has kept from its earlier rounds.
    """

    examples: Any
    ids: Any
    keys: Any
    kept: Any

    @classmethod
    def specs(cls, rows: int | None, kept_size: int) -> "Participants":
        """Returns the tensor specs of `rows` clients, who each keep `kept_size` numbers."""
        ids = tf.TensorSpec([rows], tf.int64)
        keys = tf.TensorSpec([rows, 2], tf.int64)
        return cls(tf.TensorSpec([rows]), ids, keys, tf.TensorSpec([rows, kept_size]))


class LocalTraining:
    """Calls a client rule, and knows the shapes of everything that a client holds.

    Attributes:
      state: The layout of one client's state during a round.
      kept: The layout of what one client keeps between rounds.
      message: The layout of what one client sends.
      shared: The layout of what the server keeps for the rule.
    """

    def __init__(self, rule: ClientRule, spec: ClientSpec, weights: Weights) -> None:
        def slots(names: Iterable[str]) -> dict[str, Weights]:
            return dict.fromkeys(names, weights)

        self.rule = rule
        self._batch_size = spec.batch_size
        self._clipnorm = spec.clipnorm
        self.state = Layout(LocalState(weights, slots(rule.specs.memory)))
        self.kept = Layout(slots(rule.specs.kept))
        self.message = Layout(slots([UPDATE, *rule.specs.sent]))
        self.shared = Layout(slots(rule.specs.shared))

    def step(
        self,
        broadcast: Broadcast,
        state: LocalState | None,
        participants: Participants,
        gradients: Gradients,
        examples: tf.Tensor,
    ) -> LocalState:
        """Returns the clients' state after one local step.

        `state` is None before the first step. `examples`, [clients], has the size of each client's
        batch, and `gradients` are those of its examples.
        """
        client = self._client(state or self.state.zeros(tf.shape(examples)[0]), participants)
        gradient = MeanGradient(gradients, examples, self._clipnorm)
        change, memory = self.rule.step(gradient, client, broadcast)
        if state is None:
            return LocalState(dict(change), memory)
        return LocalState({name: x + change[name] for name, x in state.update.items()}, memory)

    def finish(self, broadcast: Broadcast, state: LocalState, participants: Participants) -> Slots:
        """Returns the clients' messages after their last step, by slot and by weight."""
        return self.rule.finish(self._client(state, participants), broadcast)

    def next_kept(
        self,
        broadcast: Broadcast,
        state: LocalState,
        participants: Participants,
        message: Slots,
        scales: tf.Tensor,
    ) -> tf.Tensor:
        """Returns what the clients keep for their next round, as [clients, numbers].

        `scales`, [clients], has the factor by which each `message` was clipped. A client whose
        message counted as zero, or whose new state is not finite, keeps what it had.
        """
        if not self.kept.size:
            return participants.kept
        clipped = tf.nest.map_structure(lambda x: x * leading(scales, x), message)
        kept = self.rule.next_kept(self._client(state, participants), clipped, broadcast)
        rows = self.kept.join_rows(kept)
        is_sound = (scales > 0) & tf.math.is_finite(tf.reduce_sum(rows, 1))
        return tf.where(is_sound[:, None], rows, participants.kept)

    def _client(self, state: LocalState, participants: Participants) -> Client:
        steps = tf.maximum(tf.math.ceil(participants.examples / self._batch_size), 1)
        kept = self.kept.split(participants.kept)
        return Client(state.update, state.memory, kept, steps, participants.ids)
