"""A round with canary clients, who go through the run's own sampler, clip, sum and noise."""

import dataclasses
import functools
import math

import numpy as np

from filmfed.backend import tf
from filmfed.devices.flat_function import FlatFunction
from filmfed.fl.clients.local_training import Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.partial_sums import PartialSum
from filmfed.fl.round import ClientSide, Round
from filmfed.keys import generator
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.privacy.auditing.canaries import Canaries


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditedRound(Round):
    """A round with canaries. The auditor sees what the mechanism's adversary would.

    That is the released mean, or each canary's message if `sees_messages` is true.
    """

    client_side: ClientSide
    canaries: Canaries
    sees_messages: bool

    def train(self, index: int, cohort: np.ndarray, broadcast: Broadcast) -> PartialSum:
        """Returns the sum over the cohort's real clients and its canaries."""
        real_clients = self.sampler.population - len(self.canaries)
        total = super().train(index, cohort[cohort < real_clients], broadcast)
        sampled = cohort[cohort >= real_clients] - real_clients
        if self.sees_messages:
            for canary in sampled.tolist():
                self._observe(self._planted(index, np.array([canary]), broadcast), canary)
        return self.client_side.summation.add(total, self._planted(index, sampled, broadcast))

    def release(self, total: PartialSum) -> Tensors:
        """Returns the noised mean, and shows it to an auditor who sees no messages."""
        return super().release(total) if self.sees_messages else self._observe(total, None)

    def _observe(self, total: PartialSum, only: int | None) -> Tensors:
        clip = self.client_side.summation.clip(self.server.aggregation.broadcast())
        mean = super().release(total)
        self.canaries.observe(self._layout.join_arrays(mean), float(clip or 1), only)
        return mean

    def _planted(self, index: int, sampled: np.ndarray, broadcast: Broadcast) -> PartialSum:
        parts, rng = [], generator(index, "canary keys")
        for chunk in self.canaries.contributions(sampled, self._layout.size):
            keys = rng.integers(2**62, size=(len(chunk), 2))
            parts.append(self._clip_and_sum(chunk, keys, broadcast.for_aggregator))
        total = self.client_side.summation.merged(parts)
        # Where clients add the noise, a canary that is left out still adds its own.
        clients = tf.constant(len(sampled), tf.float32)
        return total._replace(client_totals=total.client_totals._replace(clients=clients))

    @property
    def _layout(self) -> Layout:
        return self.client_side.encoding.encoded

    @functools.cached_property
    def _clip_and_sum(self) -> FlatFunction:
        def clip_and_sum(
            vectors: tf.Tensor, keys: tf.Tensor, for_aggregator: list[tf.Tensor]
        ) -> PartialSum:
            ones = tf.ones(tf.shape(vectors)[:1])
            canaries = Participants(ones, None, keys, None)
            no_losses = math.nan * ones
            encoded = self._layout.split(vectors)
            return self.client_side.clip_and_sum(encoded, canaries, no_losses, for_aggregator)[0]

        for_aggregator = list(map(tf.TensorSpec.from_tensor, self.server.aggregation.broadcast()))
        vectors = tf.TensorSpec([None, self._layout.size])
        keys = tf.TensorSpec([None, 2], tf.int64)
        return FlatFunction(None, clip_and_sum, [vectors, keys, for_aggregator])
