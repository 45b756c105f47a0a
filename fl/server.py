"""The server of a run: the model, and all state that advances it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.errors import InputError
from filmfed.fl.clients.local_training import LocalTraining
from filmfed.fl.clients.rule import UPDATE, Broadcast, Slots
from filmfed.fl.codecs.encoding import Encoding
from filmfed.fl.engine.clipping import ClientTotals
from filmfed.fl.tff_bridge.aggregation import Aggregation
from filmfed.fl.tff_bridge.optimizer import ServerOptimizer
from filmfed.models.gradients import Tensors
from filmfed.models.weights import Weights
from filmfed.runs.checkpoints import Arrays
from filmfed.training.loop import Row


@dataclasses.dataclass(kw_only=True)
class Server:
    """The model and the state that advances it. It runs on the host, where noise is drawn.

    Attributes:
      aggregation: Turns a sum into the released mean.
      optimizer: Holds the weights.
      training: Has the client rule, whose `shared` slots the server keeps.
      encoding: How clients' messages are encoded.
      bytes_up: The size of one client's message, if that is known.
    """

    aggregation: Aggregation
    optimizer: ServerOptimizer
    training: LocalTraining
    encoding: Encoding
    bytes_up: int | None
    shared: Slots = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        with tf.device(HOST):
            self.shared = self.training.shared.zeros()

    @property
    def bytes_down(self) -> int:
        """The bytes that each sampled client receives in a round."""
        return 4 * (self.optimizer.size + self.training.shared.size)

    def broadcast(self, round_index: int) -> Broadcast:
        """Returns what clients receive in the round after `round_index` finished ones."""
        with tf.device(HOST):
            number = tf.constant(round_index, tf.float32)
        return Broadcast(self.optimizer.weights, self.shared, number, self.aggregation.broadcast())

    def abandons(self, clients: int) -> bool:
        """Returns whether the mechanism gives up a round in which so many clients answer."""
        return self.aggregation.abandons(clients)

    def weights(self) -> Weights:
        """Returns the trained weights so far, as arrays."""
        return {name: value.numpy() for name, value in self.optimizer.weights.items()}

    def step(self, mean: Tensors, broadcast: Broadcast, share: float) -> None:
        """Updates the model by the released mean of a cohort of about `share` of all clients."""
        with tf.device(HOST):
            released = self.encoding.decode(mean, broadcast.round_index)
            self.shared = self.training.rule.next_shared(self.shared, released, share)
            self.optimizer.step(released[UPDATE], broadcast.round_index)

    def metrics(
        self, broadcast: Broadcast, sampled: int, answered: int, client_totals: ClientTotals | None
    ) -> Row:
        """Returns a round's row of metrics. `client_totals` is None if it was abandoned."""
        clip = self.aggregation.summation.clip(broadcast.for_aggregator)
        row: Row = {
            "clients": answered,
            "non_finite_clients": 0,
            "train_loss": None,
            "clip": None if clip is None else float(clip),
            "bytes_up": None if self.bytes_up is None else answered * self.bytes_up,
            "bytes_down": sampled * self.bytes_down,
        }
        if client_totals is None:
            return row | {"abandoned": True}
        row["non_finite_clients"] = int(client_totals.non_finite)
        if examples := float(client_totals.examples):
            row["train_loss"] = float(client_totals.loss) / examples
        return row

    def state(self) -> tuple[Arrays, Arrays]:
        """Returns the arrays of a checkpoint, and apart from them those that reveal noise."""
        arrays = self.optimizer.state()
        for slot, tensors in self.shared.items():
            arrays |= {f"shared/{slot}/{name}": np.asarray(x) for name, x in tensors.items()}
        if self.aggregation.holds_noise:
            return arrays, self.aggregation.state()
        return arrays | self.aggregation.state(), {}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads both kinds of arrays that `state` returns, and refuses any unknown one."""
        known, secrets = self.state()
        if unknown := set(arrays) - {*known, *secrets}:
            raise InputError(
                f"The checkpoint holds {min(unknown)}, so it had another aggregator or optimizer."
            )
        with tf.device(HOST):
            self.optimizer.restore(arrays)
            self.aggregation.restore(arrays)
            self.shared = {
                slot: {name: tf.constant(arrays[f"shared/{slot}/{name}"]) for name in tensors}
                for slot, tensors in self.shared.items()
            }
