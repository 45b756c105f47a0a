"""The federated round: sample, train, encode, clip, sum, release, step.

It is DP-FedAvg (McMahan et al., 2018) with a server optimizer (Reddi et al., 2021). `Round` is the
server's half, and `ClientSide` is what the engine runs on batches of clients, wherever they lie.
"""

import dataclasses

import numpy as np

from filmfed.backend import tf
from filmfed.fl.clients.local_training import LocalState, LocalTraining, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.codecs.encoding import Encoding
from filmfed.fl.engine.client_states import ClientStates
from filmfed.fl.engine.clipping import clipping_of
from filmfed.fl.engine.partial_sums import PartialSum, Summation
from filmfed.fl.engine.program import CohortTrainer
from filmfed.fl.server import Server
from filmfed.models.gradients import Tensors
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.training.loop import Row


def draw_cohort(
    sampler: Sampler, dropout: float, secret: Secret, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the clients that round `index` samples, and of those that answer."""
    rng = secret.generator("cohort", index)
    sampled = sampler.sample(rng, index)
    return sampled, sampled[rng.random(len(sampled)) >= dropout]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Round:
    """The server's half of a round. `dropout` is the chance that a sampled client fails."""

    sampler: Sampler
    dropout: float
    secret: Secret
    trainer: CohortTrainer
    client_states: ClientStates
    server: Server

    def step(self, index: int) -> Row:
        """Runs the round after `index` finished ones, and returns its row of metrics."""
        sampled, cohort = draw_cohort(self.sampler, self.dropout, self.secret, index)
        broadcast = self.server.broadcast(index)
        if self.server.abandons(len(cohort)):
            return self.server.metrics(broadcast, len(sampled), len(cohort), None)

        total = self.train(index, cohort, broadcast)
        mean = self.release(total)
        # A user's own sampler has no expected size.
        expected = self.sampler.size * (1 - self.dropout) if self.sampler.size else len(cohort)
        self.server.step(mean, broadcast, expected / self.sampler.population)
        return self.server.metrics(broadcast, len(sampled), len(cohort), total.client_totals)

    def train(self, index: int, cohort: np.ndarray, broadcast: Broadcast) -> PartialSum:
        """Returns the cohort's clipped sum. States change last, so a retry is safe."""
        total, kept = self.trainer.train(index, cohort, broadcast, self.client_states.read(cohort))
        self.client_states.write(kept, index + 1)
        return total

    def release(self, total: PartialSum) -> Tensors:
        """Returns the mean, with its noise added once. All that follows is post-processing."""
        return self.server.aggregation.release(total)


@dataclasses.dataclass(frozen=True)
class ClientSide:
    """The clients' half. The engine takes `training`'s steps, and then calls `contribute`."""

    training: LocalTraining
    encoding: Encoding
    summation: Summation

    def contribute(
        self, broadcast: Broadcast, state: LocalState, clients: Participants, losses: tf.Tensor
    ) -> tuple[PartialSum, tf.Tensor]:
        """Returns the finished clients' sum, and what they keep, as [clients, numbers]."""
        message = self.training.finish(broadcast, state, clients)
        encoded = self.encoding.encode(message, clients.keys, broadcast.round_index)
        total, scales = self.clip_and_sum(encoded, clients, losses, broadcast.for_aggregator)
        return total, self.training.next_kept(broadcast, state, clients, message, scales)

    def clip_and_sum(
        self,
        encoded: Tensors,
        clients: Participants,
        losses: tf.Tensor,
        for_aggregator: list[tf.Tensor],
    ) -> tuple[PartialSum, tf.Tensor]:
        """Returns the sum of the clipped messages, and each client's clipping factor."""
        examples = clients.examples
        clipping = clipping_of(encoded, examples, losses, self.summation.clip(for_aggregator))
        sums = self.summation.sums(encoded, clipping, examples, clients.keys, for_aggregator)
        return PartialSum(sums, clipping.client_totals), clipping.scales

    @property
    def compiles(self) -> bool:
        """Whether XLA may compile it. Under XLA, a codec's random numbers are not the server's."""
        return self.summation.compiles and self.encoding.codec is None
