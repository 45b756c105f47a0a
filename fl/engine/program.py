"""What the engine runs for each client, and what it gives back. It knows no algorithm."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from filmfed.backend import tf
from filmfed.fl.clients.rule import Broadcast, Slots
from filmfed.fl.engine.partial_sums import PartialSum, Summation
from filmfed.layout import Layout
from filmfed.models.gradients import Gradients, Tensors

KeptRows = dict[int, np.ndarray]  # By client. One that is absent has zeros.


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
        ids, keys = tf.TensorSpec([rows], tf.int64), tf.TensorSpec([rows, 2], tf.int64)
        return cls(tf.TensorSpec([rows]), ids, keys, tf.TensorSpec([rows, kept_size]))


class LocalSteps(Protocol):
    state: Layout
    kept: Layout

    def step(
        self,
        broadcast: Broadcast,
        state: LocalState | None,
        participants: Participants,
        gradients: Gradients,
        examples: tf.Tensor,
    ) -> LocalState: ...


class ClientProgram(Protocol):
    @property
    def training(self) -> LocalSteps: ...

    @property
    def summation(self) -> Summation: ...

    @property
    def compiles(self) -> bool:
        """Whether XLA may compile `contribute`."""

    def contribute(
        self, broadcast: Broadcast, state: LocalState, participants: Participants, losses: tf.Tensor
    ) -> tuple[PartialSum, tf.Tensor]:
        """For clients that have finished: their part of the sum, and the row that each keeps."""


class CohortTrainer(Protocol):
    def train(
        self,
        round_index: int,
        cohort: np.ndarray,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
    ) -> tuple[PartialSum, KeptRows]:
        """Runs the program for each client. It changes nothing, so it is safe to repeat."""


def local_weights(start: Tensors, state: LocalState | None) -> Tensors:
    """Before the first step there is no state, and all clients share one copy."""
    if state is None:
        return {name: value[None] for name, value in start.items()}
    return {name: value + state.update[name] for name, value in start.items()}


def by_client(clients: np.ndarray, rows: tf.Tensor) -> KeptRows:
    """Rows of no numbers are not read, since that would wait for the device."""
    return dict(zip(clients.tolist(), rows.numpy(), strict=False)) if rows.shape[1] else {}
