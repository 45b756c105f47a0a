"""Local training on held-out users, through the same engine as a round, with nothing sent."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.fl.clients.local_training import LocalState, LocalTraining, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.clients.sgd import Sgd
from filmfed.fl.engine.partial_sums import PartialSum, Summation, WeightedSum
from filmfed.fl.simulation import Simulation, local_trainer
from filmfed.imagesets.dataset import Split
from filmfed.imagesets.partition import Clients
from filmfed.layout import Layout
from filmfed.models.weights import Weights

_NUMBERS_AT_ONCE = 2**24


@dataclasses.dataclass(frozen=True)
class _KeepUpdate:
    """A `ClientProgram` whose clients keep their updates."""

    training: LocalTraining
    layout: Layout
    summation: Summation = dataclasses.field(default_factory=lambda: WeightedSum(Layout({})))
    compiles = False

    def contribute(
        self, broadcast: Broadcast, state: LocalState, participants: Participants, losses: tf.Tensor
    ) -> tuple[PartialSum, tf.Tensor]:
        return self.summation.zero(), self.layout.join_rows(state.update)


def fine_tuned(
    simulation: Simulation, split: Split, weights: Weights, users: Sequence[np.ndarray], epochs: int
) -> Iterator[Weights]:
    """Yields each user's weights after local SGD.

    Args:
      simulation: The model, and the settings of local training.
      split: The held-out examples.
      weights: Where each user starts.
      users: For each user, the positions in the split that it trains on.
      epochs: Its passes over them.
    """
    assert simulation.spec.scoring.fine_tuning
    client = dataclasses.replace(simulation.spec.scoring.fine_tuning, epochs=epochs)
    clients = Clients(np.arange(len(users)).astype(str), list(users))
    layout = Layout(weights)
    program = _KeepUpdate(LocalTraining(Sgd(client), client, weights), layout)
    trainer = local_trainer(simulation, program, client, split, clients)
    broadcast = Broadcast(tf.nest.map_structure(tf.constant, weights), {}, tf.zeros([]), [])
    start = layout.join_arrays(weights)
    at_once = max(1, _NUMBERS_AT_ONCE // layout.size)
    for cohort in np.split(np.arange(len(users)), range(at_once, len(users), at_once)):
        _, updates = trainer.train(0, cohort, broadcast, {})
        for user in cohort.tolist():
            yield layout.split_array(start + updates[user])
