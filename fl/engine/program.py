"""What the engine runs for each client, and what it gives back. It knows no algorithm."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from filmfed.backend import tf
from filmfed.fl.clients.local_training import LocalState, LocalTraining, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.partial_sums import PartialSum, Summation
from filmfed.models.gradients import Tensors

KeptRows = dict[int, np.ndarray]  # By client. One that is absent has zeros.


class ClientProgram(Protocol):
    """What the engine runs for each client: local steps, and then `contribute`."""

    @property
    def training(self) -> LocalTraining:
        """The client rule, on the model."""

    @property
    def summation(self) -> Summation:
        """How the clients' contributions are added up."""

    @property
    def compiles(self) -> bool:
        """Whether XLA may compile `contribute`."""

    def contribute(
        self, broadcast: Broadcast, state: LocalState, participants: Participants, losses: tf.Tensor
    ) -> tuple[PartialSum, tf.Tensor]:
        """Returns the finished clients' sum, and what they keep, as [clients, numbers]."""


class CohortTrainer(Protocol):
    """Runs a `ClientProgram` for the clients of a cohort."""

    def train(
        self,
        round_index: int,
        cohort: np.ndarray,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
    ) -> tuple[PartialSum, KeptRows]:
        """Returns the cohort's sum, and by client the vector that each keeps.

        `cohort` has the clients' indices, and `kept` what they kept before. The call changes
        nothing, so it is safe to repeat.
        """


def local_weights(start: Tensors, state: LocalState | None) -> Tensors:
    """Returns each client's weights, [clients, ...], or before the first step one copy."""
    if state is None:
        return {name: value[None] for name, value in start.items()}
    return {name: value + state.update[name] for name, value in start.items()}


def by_client(clients: np.ndarray, rows: tf.Tensor) -> KeptRows:
    """Returns `rows` by client. Empty rows are not read, as that would wait for the device."""
    return dict(zip(clients.tolist(), rows.numpy(), strict=False)) if rows.shape[1] else {}
