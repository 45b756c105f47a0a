"""Rounds with a user's own function in place of the mean, or of the sampler. They have no ε."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.errors import InputError
from filmfed.fl.clients.local_training import LocalState, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.partial_sums import PartialSum
from filmfed.fl.round import ClientSide, Round
from filmfed.models.gradients import Tensors
from filmfed.privacy.samplers import Sampler


@dataclasses.dataclass(frozen=True)
class ChosenCohorts(Sampler):
    """Asks the user's function for each cohort. Its `size` is 0, as none is expected."""

    choose: Callable[[int, list[str], np.random.Generator], Sequence[str]]
    ids: tuple[str, ...]

    def sample(self, rng: np.random.Generator, step: int) -> np.ndarray:
        """Returns the sorted indices of the clients that the function names."""
        chosen = self.choose(step, list(self.ids), rng)
        index_of = {name: index for index, name in enumerate(self.ids)}
        if isinstance(chosen, np.ndarray):
            chosen = chosen.tolist()
        if not isinstance(chosen, Collection) or isinstance(chosen, str):
            raise InputError(f"The sampler must return a list of clients' ids, not {chosen!r}.")
        if unknown := [x for x in chosen if not isinstance(x, str) or x not in index_of]:
            raise InputError(
                f"The sampler returned {unknown[0]!r}, which is not a training client's id. Those "
                f"are strings, such as {self.ids[0]!r}."
            )
        return np.array(sorted({index_of[name] for name in chosen}), np.int64)


class ReportingClientSide(ClientSide):
    """The clients' half of a round, which also returns each client's encoded message."""

    def contribute(
        self, broadcast: Broadcast, state: LocalState, clients: Participants, losses: tf.Tensor
    ) -> tuple[PartialSum, tf.Tensor]:
        """Returns the clients' sum, and [clients, kept numbers + numbers of a message]."""
        message = self.training.finish(broadcast, state, clients)
        encoded = self.encoding.encode(message, clients.keys, broadcast.round_index)
        total, scales = self.clip_and_sum(encoded, clients, losses, broadcast.for_aggregator)
        kept = self.training.next_kept(broadcast, state, clients, message, scales)
        # A message whose norm is not finite counts as zero, as under every other aggregator.
        rows = tf.math.multiply_no_nan(self.encoding.encoded.join_rows(encoded), scales[:, None])
        return total, tf.concat([kept, rows], 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FunctionRound(Round):
    """A round whose `trainer` runs a `ReportingClientSide`.

    Attributes:
      aggregate: From the cohort's updates, [clients, numbers], to the server's, [numbers].
    """

    aggregate: Callable[[np.ndarray], np.ndarray]

    def train(self, index: int, cohort: np.ndarray, broadcast: Broadcast) -> PartialSum:
        """Returns a sum that holds the function's result. An empty cohort gives zeros."""
        total, rows = self.trainer.train(index, cohort, broadcast, self.client_states.read(cohort))
        layout = self.server.encoding.encoded
        kept_size = self.server.training.kept.size
        if kept_size:
            self.client_states.write({c: row[:kept_size] for c, row in rows.items()}, index + 1)
        if not rows:
            return total
        updates = np.stack([rows[client][kept_size:] for client in cohort.tolist()])
        result = np.asarray(self.aggregate(updates))
        if result.dtype.kind not in "fiu" or result.shape != (layout.size,):
            raise InputError(
                f"The aggregator must turn updates of shape {updates.shape} into {layout.size} "
                f"numbers. It returned an array of {result.dtype} with shape {result.shape}."
            )
        update = result.astype(np.float32)
        if not np.isfinite(update).all():
            raise InputError(f"The aggregator's result in round {index + 1} is not finite.")
        return total._replace(sums=layout.split_array(update))

    def release(self, total: PartialSum) -> Tensors:
        """Returns the function's result as it is."""
        with tf.device(HOST):
            return tf.nest.map_structure(tf.identity, total.sums)
