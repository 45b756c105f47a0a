"""A `ClientRule` on one model, in the form that the engine batches."""

from collections.abc import Iterable

from filmfed.backend import tf
from filmfed.fl.clients.rule import UPDATE, Broadcast, Client, ClientRule, MeanGradient, Slots
from filmfed.fl.engine.program import LocalState, Participants
from filmfed.layout import Layout
from filmfed.models.gradients import Gradients, leading
from filmfed.models.weights import Weights
from filmfed.spec.methods import ClientSpec


class LocalTraining:
    """It knows the shapes of everything that a client holds, and calls the rule on them.

    Attributes:
      state: Of one client during a round.
      kept: Of what one client keeps between rounds.
      message: Of what one client sends.
      shared: Of what the server keeps for the rule.
    """

    def __init__(self, rule: ClientRule, spec: ClientSpec, weights: Weights) -> None:
        def slots(names: Iterable[str]) -> dict[str, Weights]:
            return dict.fromkeys(names, weights)

        self.rule = rule
        self._batch_size, self._clipnorm = spec.batch_size, spec.clipnorm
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
        """`state` is None before the first step. `examples` counts those of each client's batch."""
        client = self._client(state or self.state.zeros(tf.shape(examples)[0]), participants)
        gradient = MeanGradient(gradients, examples, self._clipnorm)
        change, memory = self.rule.step(gradient, client, broadcast)
        if state is None:
            return LocalState(dict(change), memory)
        return LocalState({name: x + change[name] for name, x in state.update.items()}, memory)

    def finish(self, broadcast: Broadcast, state: LocalState, participants: Participants) -> Slots:
        return self.rule.finish(self._client(state, participants), broadcast)

    def next_kept(
        self,
        broadcast: Broadcast,
        state: LocalState,
        participants: Participants,
        message: Slots,
        scales: tf.Tensor,
    ) -> tf.Tensor:
        """[clients, kept.size]. A client whose message counted as zero keeps what it had."""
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
