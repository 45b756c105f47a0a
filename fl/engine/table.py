"""Clients' states as rows of one table on a device, and the programs that work on it."""

from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.stored import ByPass, at_pass, map_plan
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.placement import Placement
from filmfed.fl.clients.local_training import LocalState, Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.packing import PassShapes
from filmfed.fl.engine.program import ClientProgram, local_weights
from filmfed.layout import Layout
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch, Gradients, Tensors, leading

Chunk = tuple[tf.Tensor, Participants]  # The broadcast as a vector, and who is in each row.


class _Row(NamedTuple):
    """What the table holds of a client.

    Attributes:
      state: Its update so far, and its rule's memory.
      pending: The gradient so far of a local step that is too large for one pass, if any can be.
      loss: Summed over the examples that it has seen.
    """

    state: LocalState
    pending: Tensors
    loss: tf.Tensor


class Table:
    """Holds each client's `_Row` as a vector. Empty assignments write to a spare last row.

    No compiled program writes to the table. XLA takes over the buffer of a variable that it
    updates, and if it then runs out of memory the buffer is freed twice, which aborts the process.

    Attributes:
      contribute: From a chunk and the aggregator's broadcast to the rows' partial sum, and what
        each keeps. Where the program compiles, that sum is one vector, in `total_layout`.
    """

    def __init__(
        self,
        program: ClientProgram,
        classifier: Classifier,
        placement: Placement,
        shapes: PassShapes,
        broadcast_layout: Layout,
    ) -> None:
        self._program = program
        self._classifier = classifier
        self.shapes = shapes
        self._broadcast = broadcast_layout
        state = program.training.state.specs
        self._row = Layout(
            _Row(state, state.update if shapes.splits_steps else {}, tf.TensorSpec([]))
        )
        self.total_layout = Layout(program.summation.zero())
        self._rows = tf.Variable(tf.zeros([shapes.rows + 1, self._row.size]), trainable=False)
        self._loops: dict[int, FlatFunction] = {}
        self._compiled_step = FlatFunction(placement, self._step, trains=True)
        self.contribute = FlatFunction(
            placement if program.compiles else None, self._contribute, trains=True
        )

    def steps(self, chunk: Chunk, plan: tuple[Any, ByPass, ByPass], passes: range) -> None:
        """Runs these `passes` of a `plan` of inputs, labels and assignments, into the table."""
        size = plan[1].values.shape[1]
        bounds = np.array([passes.start, passes.stop], np.int32)
        if size not in self._loops:
            any_count = map_plan(
                lambda x: ByPass(tf.TensorSpec([None, *x.shape[1:]], x.dtype)), plan
            )
            signature = tf.nest.map_structure(_spec, (chunk, any_count, tf.constant(bounds)))
            self._loops[size] = FlatFunction(None, self._loop, signature)
        self._loops[size](chunk, plan, bounds)

    def _loop(self, chunk: Chunk, plan: Any, bounds: tf.Tensor) -> None:
        """Loops in a graph but outside XLA, so that the number of passes may vary."""

        def one_pass(index: tf.Tensor) -> list[tf.Tensor]:
            inputs, labels, assignments = at_pass(plan, index)
            rows = assignments[:, 0]
            after = self._compiled_step(
                chunk, tf.gather(self._rows, rows), inputs, labels, assignments
            )
            self._rows.scatter_update(tf.IndexedSlices(after, rows))
            return [index + 1]

        tf.while_loop(lambda index: index < bounds[1], one_pass, [bounds[0]], parallel_iterations=1)

    def _step(
        self,
        chunk: Chunk,
        before: tf.Tensor,
        inputs: Any,
        labels: tf.Tensor,
        assignments: tf.Tensor,
    ) -> tf.Tensor:
        """Returns the assigned clients' rows after a pass, given their rows before it."""
        rows, counts, step_examples, is_first, _ = tf.unstack(
            tf.cast(assignments, tf.int32), axis=1
        )
        broadcast: Broadcast = self._broadcast.split(chunk[0])
        occupied = tf.minimum(rows, self.shapes.rows - 1)
        assigned = tf.nest.map_structure(lambda column: tf.gather(column, occupied), chunk[1])
        examples = tf.cast(step_examples, tf.float32)
        state, pending, loss = self._row.split(tf.where(is_first[:, None] > 0, 0.0, before))

        batch = Batch.packed(inputs, labels, counts, self.shapes.step_size)
        gradients = self._classifier.gradients(local_weights(broadcast.weights, state), batch)
        loss += tf.reduce_sum(gradients.loss, 1)
        if pending:
            pending = tf.nest.map_structure(tf.add, pending, gradients.summed())
            gradients = Gradients(gradients.loss, {n: x[:, None] for n, x in pending.items()}, {})
        stepped = self._program.training.step(broadcast, state, assigned, gradients, examples)
        after = _Row(stepped, tf.nest.map_structure(tf.zeros_like, pending), loss)
        if pending:  # A client whose local step is not yet complete keeps its state.
            after = tf.nest.map_structure(
                lambda new, old: tf.where(leading(examples > 0, new), new, old),
                after,
                _Row(state, pending, loss),
            )
        return self._row.join_rows(after)

    def _contribute(self, chunk: Chunk, for_aggregator: list[tf.Tensor]) -> tuple[Any, tf.Tensor]:
        broadcast = self._broadcast.split(chunk[0])._replace(for_aggregator=for_aggregator)
        state, _, losses = self._row.split(self._rows[:-1])
        total, kept = self._program.contribute(broadcast, state, chunk[1], losses)
        return self.total_layout.join(total) if self._program.compiles else total, kept


def _spec(value: tf.Tensor | tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(value.shape, value.dtype)
