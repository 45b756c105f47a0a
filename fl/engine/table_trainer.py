"""The compiled route: the host plans a round as index arrays, and waits only for its sum."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.feed import Feed, feed_of
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.placement import HOST, Placement
from filmfed.fl.clients.local_training import Participants
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine import packing
from filmfed.fl.engine.packing import Assignment, PassShapes
from filmfed.fl.engine.partial_sums import PartialSum
from filmfed.fl.engine.passes import Passes
from filmfed.fl.engine.program import ClientProgram, KeptRows, by_client
from filmfed.fl.engine.schedule import Schedule
from filmfed.fl.engine.table import Chunk, Table
from filmfed.layout import Layout
from filmfed.models.classifier import Classifier
from filmfed.models.prediction import physical_batch, replica_pool

_NUMBERS_IN_A_TABLE = 2**27


@dataclasses.dataclass
class _Device:
    """What one device keeps between rounds."""

    classifier: Classifier
    feed: Feed
    table: Table | None = None


class TableTrainer:
    """The `CohortTrainer` with XLA. Clients fill the table in chunks, usually just one."""

    def __init__(
        self,
        classifier: Classifier,
        placement: Placement,
        schedule: Schedule,
        inputs: Inputs,
        program: ClientProgram,
        physical_batch_size: int | None,
        cohort_size: int,
    ) -> None:
        self.schedule = schedule
        self._program = program
        self._cohort_size = cohort_size
        self._is_size_chosen = bool(physical_batch_size)
        self._placement = placement
        self._labels = inputs.split.labels
        self._shares_backbone = classifier.shares_backbone
        self._batch = physical_batch(classifier, placement, physical_batch_size)
        self._first_size = self._batch.size
        self._broadcast_layout: Layout | None = None
        self._pool = replica_pool(
            classifier,
            dataclasses.replace(placement, threads_per_device=1),
            lambda replica: _Device(replica, feed_of(inputs, placement)),
        )
        self._batch.size = self._first_size = self.shapes(self._batch.size).sizes[-1]

    def shapes(self, most: int) -> PassShapes:
        """Returns the shapes for passes of up to `most` examples. The table shrinks with it."""
        client = self.schedule.spec
        step_size = min(client.batch_size, client.max_examples * client.epochs)
        if not self._shares_backbone:
            return PassShapes.alone(step_size, most)
        share = self._cohort_size / self._pool.threads
        width = self._program.training.state.size + self._program.training.kept.size
        room = _NUMBERS_IN_A_TABLE * most // self._first_size // width
        rows = max(1, min(room, math.ceil(share + 4 * math.sqrt(share))))
        return PassShapes.shared(step_size, rows, most, self._is_size_chosen)

    def train(
        self,
        round_index: int,
        cohort: np.ndarray,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
    ) -> tuple[PartialSum, KeptRows]:
        """Returns the cohort's sum and what its clients keep, from one share a device."""
        for_clients = broadcast._replace(for_aggregator=[])
        if self._broadcast_layout is None:
            self._broadcast_layout = Layout(for_clients)
        layout = self._broadcast_layout
        vector = layout.join_arrays(for_clients)

        def attempt(most: int) -> tuple[PartialSum, KeptRows]:
            shapes = self.shapes(most)

            def train_share(device: _Device, share: np.ndarray) -> tuple[PartialSum, KeptRows]:
                if not device.table or device.table.shapes != shapes:
                    device.table = None  # Frees the old one first.
                    device.table = Table(
                        self._program, device.classifier, self._placement, shapes, layout
                    )
                chunks = self._chunks(device.table, device.feed, round_index, share, vector, kept)
                return self._summed(device.table, chunks, broadcast.for_aggregator)

            shares = self.schedule.shares(cohort, self._pool.threads)
            results = list(self._pool.map(train_share, shares))
            next_kept = {client: row for _, rows in results for client, row in rows.items()}
            with tf.device(HOST):
                return self._program.summation.merged(total for total, _ in results), next_kept

        return self._batch.fit(attempt)

    def _chunks(
        self,
        table: Table,
        feed: Feed,
        round_index: int,
        clients: np.ndarray,
        broadcast: np.ndarray,
        kept: Mapping[int, np.ndarray],
    ) -> Iterator[tuple[np.ndarray, Chunk]]:
        """Trains each chunk into the table, and then yields it with its clients."""
        shapes = table.shapes
        examples = self.schedule.examples[clients]
        starts = np.cumsum(examples) - examples
        parts = [slice(first, first + shapes.rows) for first in range(0, len(clients), shapes.rows)]
        packed = [packing.pack(examples[p].tolist(), starts[p].tolist(), shapes) for p in parts]
        passes = self._send(packed, shapes, feed, *self.schedule.visits(clients, round_index))
        on_device = tf.identity(broadcast)
        kept_size = self._program.training.kept.size
        for part, assigned in zip(parts, packed, strict=True):
            participants = self.schedule.participants(clients[part], round_index, kept, kept_size)
            chunk = on_device, _padded_to(participants, shapes.rows)
            for size, alike in itertools.groupby(
                packing.size_of(each, shapes) for each in assigned
            ):
                passes[size].run(table, chunk, len(list(alike)))
            yield clients[part], chunk

    def _send(
        self,
        chunks: list[list[list[Assignment]]],
        shapes: PassShapes,
        feed: Feed,
        positions: np.ndarray,
        keys: np.ndarray,
    ) -> dict[int, Passes]:
        """Sends every pass before the first runs, since a transfer waits for the device."""
        by_size: dict[int, list[list[Assignment]]] = {}
        for taken in itertools.chain(*chunks):
            by_size.setdefault(packing.size_of(taken, shapes), []).append(taken)
        sent = {}
        for size, alike in by_size.items():
            visits, assignments = packing.as_arrays(alike, size, shapes)
            seen = positions[visits]
            sent[size] = Passes(feed, seen, keys[visits], self._labels[seen], assignments)
        return sent

    def _summed(
        self,
        table: Table,
        chunks: Iterator[tuple[np.ndarray, Chunk]],
        for_aggregator: list[tf.Tensor],
    ) -> tuple[PartialSum, KeptRows]:
        program = self._program
        for_aggregator = list(map(tf.identity, for_aggregator))
        add = tf.add if program.compiles else program.summation.add
        total: Any = None
        next_kept: KeptRows = {}
        for clients, chunk in chunks:
            part, rows = table.contribute(chunk, for_aggregator)
            total = part if total is None else add(total, part)
            next_kept |= by_client(clients, rows)
        if not program.compiles:
            return total, next_kept
        sums = table.total_layout.split_array(total.numpy())  # Here alone the host waits.
        with tf.device(HOST):
            return tf.nest.map_structure(tf.constant, sums), next_kept


def _padded_to(participants: Participants, rows: int) -> Participants:
    """Returns the participants on the device, with empty rows up to `rows`."""

    def padded(column: np.ndarray, empty: int) -> tf.Tensor:
        whole = np.full((rows, *column.shape[1:]), empty, column.dtype)
        whole[: len(column)] = column
        return tf.identity(whole)

    return Participants(*map(padded, participants, (-1, 0, 0, 0)))
