"""A client program's two halves, each traced once for groups of clients of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.flat_function import FlatFunction
from filmfed.fl.clients.local_training import LocalState, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.partial_sums import PartialSum
from filmfed.fl.engine.program import ClientProgram, local_weights
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch, Gradients


class GroupSteps:
    """The traced local steps of a group of clients, and their contribution to the sum.

    A group comes largest first, so the clients that still train are always its first rows.
    """

    def __init__(self, program: ClientProgram, classifier: Classifier, like: Broadcast) -> None:
        self._program = program
        self._training = program.training
        self._classifier = classifier
        batch = classifier.batch_spec()
        rows = batch.layout.shape[0]
        broadcast = _specs_of(like)
        total = _specs_of(program.summation.zero())
        group = Participants.specs(rows, self._training.kept.size)
        state = self._training.state.specs_with_rows(rows)
        self._first = FlatFunction(None, self._whole_step, [broadcast, group, batch])
        self._later = FlatFunction(None, self._whole_step, [broadcast, group, batch, state])
        self._part = FlatFunction(None, self._gradients, [broadcast, batch, state])
        finished = [tf.TensorSpec([rows]), tf.TensorSpec([2], tf.int32)]
        self.contribute = FlatFunction(
            None, self._contribute, [total, broadcast, state, group, *finished]
        )

    def step(
        self,
        broadcast: Broadcast,
        group: Participants,
        batches: Sequence[Batch],
        state: LocalState | None,
    ) -> tuple[LocalState, tf.Tensor]:
        """Takes one local step, and returns the new state and each client's summed loss.

        `batches` is one batch, or the parts of one. `state` is None before the first step. The
        results have a row for each client that still trains.
        """
        if state is None:
            # Without an update, a head's clients share one matrix product. Over a backbone, that
            # saves less than a second trace costs.
            if len(batches) == 1 and not self._classifier.extractor:
                return self._first(broadcast, group, batches[0])
            state = self._training.state.zeros(len(batches[0].layout))
        if len(batches) == 1:
            return self._later(broadcast, group, batches[0], state)
        gradients = Gradients.joined([self._part(broadcast, batch, state) for batch in batches])
        examples = sum(np.sum(batch.layout >= 0, axis=1, dtype=np.float32) for batch in batches)
        group = tf.nest.map_structure(tf.constant, group)
        return self._descend(broadcast, group, state, gradients, tf.constant(examples))

    def _gradients(self, broadcast: Broadcast, batch: Batch, state: LocalState | None) -> Gradients:
        return self._classifier.gradients(local_weights(broadcast.weights, state), batch)

    def _descend(
        self,
        broadcast: Broadcast,
        group: Participants,
        state: LocalState | None,
        gradients: Gradients,
        examples: tf.Tensor,
    ) -> tuple[LocalState, tf.Tensor]:
        state = self._training.step(broadcast, state, group, gradients, examples)
        return state, tf.reduce_sum(gradients.loss, 1)

    def _whole_step(
        self,
        broadcast: Broadcast,
        group: Participants,
        batch: Batch,
        state: LocalState | None = None,
    ) -> tuple[LocalState, tf.Tensor]:
        training = tf.shape(batch.layout)[0]
        group = _rows(group, 0, training)
        if state is not None:
            state = _rows(state, 0, training)
        gradients = self._gradients(broadcast, batch, state)
        return self._descend(broadcast, group, state, gradients, tf.reduce_sum(batch.filled(), 1))

    def _contribute(
        self,
        total: PartialSum,
        broadcast: Broadcast,
        state: LocalState,
        group: Participants,
        losses: tf.Tensor,
        bounds: tf.Tensor,
    ) -> tuple[PartialSum, tf.Tensor]:
        """Adds the clients in the rows from `bounds[0]` up to `bounds[1]`."""
        finished = _rows((state, group, losses), bounds[0], bounds[1])
        part, kept = self._program.contribute(broadcast, *finished)
        return self._program.summation.add(total, part), kept


def _rows(nested: Any, start: int | tf.Tensor, stop: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda x: x if x.shape[0] == 1 else x[start:stop], nested)


def _specs_of(nested: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), nested)
