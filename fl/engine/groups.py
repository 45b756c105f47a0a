"""The CPU's route: a cohort trains as a few groups of clients, in batches of any shape."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.placement import HOST, Placement, ReplicaPool
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.group_steps import GroupSteps
from filmfed.fl.engine.partial_sums import PartialSum
from filmfed.fl.engine.program import ClientProgram, KeptRows, by_client
from filmfed.fl.engine.schedule import Schedule
from filmfed.models.batches import GroupedExamples, training_batch
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.models.prediction import replica_pool
from filmfed.threads import map_ahead

_STATE_NUMBERS_A_GROUP = 2**22


class GroupTrainer:
    """The `CohortTrainer` without XLA. Each message joins the sum once it is complete."""

    def __init__(
        self,
        classifier: Classifier,
        placement: Placement,
        schedule: Schedule,
        inputs: Inputs,
        program: ClientProgram,
        physical_batch_size: int | None,
    ) -> None:
        self.schedule = schedule
        self._inputs = inputs
        self._program = program
        self._classifier, self._placement = classifier, placement
        self._batch = training_batch(classifier, placement, physical_batch_size)
        self._pool: ReplicaPool[GroupSteps] | None = None
        with tf.device(HOST):
            self._zero = program.summation.zero()
        fitting = _STATE_NUMBERS_A_GROUP // program.training.state.size
        self._most_clients = max(1, fitting) if classifier.shares_backbone else 1

    def train(
        self,
        round_index: int,
        cohort: np.ndarray,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
    ) -> tuple[PartialSum, KeptRows]:
        """Returns the cohort's sum and what its clients keep, from groups run on threads."""
        if self._pool is None:
            self._pool = replica_pool(
                self._classifier,
                self._placement,
                lambda replica: GroupSteps(self._program, replica, broadcast),
            )
        pool = self._pool

        def attempt(batch_size: int) -> tuple[PartialSum, KeptRows]:
            next_kept: KeptRows = {}

            def train_group(steps: GroupSteps, group: np.ndarray) -> PartialSum:
                total, rows = self._train_group(
                    steps, group, round_index, broadcast, kept, batch_size
                )
                next_kept.update(rows)
                return total

            groups = self.schedule.groups(cohort, batch_size, self._most_clients, pool.threads)
            return self._program.summation.merged(pool.map(train_group, groups)), next_kept

        return self._batch.fit(attempt)

    def _train_group(
        self,
        steps: GroupSteps,
        group: np.ndarray,
        round_index: int,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
        batch_size: int,
    ) -> tuple[PartialSum, KeptRows]:
        kept_size = self._program.training.kept.size
        participants = self.schedule.participants(group, round_index, kept, kept_size)
        examples = self.schedule.steps(group, round_index)
        training = [len(step.counts) for step in examples] + [0]
        total = self._zero
        losses = np.zeros(len(group), np.float32)
        state = None
        next_kept: KeptRows = {}
        for index, batches in enumerate(self._loaded(examples, batch_size)):
            state, loss = steps.step(broadcast, participants, batches, state)
            losses[: training[index]] += loss.numpy()
            first, stop = training[index + 1], training[index]
            if first < stop:
                bounds = np.array([first, stop], np.int32)
                total, rows = steps.contribute(
                    total, broadcast, state, participants, losses, bounds
                )
                next_kept |= by_client(group[first:stop], rows)
        return total, next_kept

    def _loaded(self, steps: list[GroupedExamples], batch_size: int) -> Iterator[list[Batch]]:
        """A step is one batch, unless it is a single client's and too large for one."""

        def load(step: GroupedExamples) -> list[Batch]:
            parts = step.in_parts(max(1, math.ceil(len(step.positions) / batch_size)))
            return [part.read(self._inputs, self._placement) for part in parts]

        decodes_ahead = self._classifier.extractor is not None and len(steps) > 1
        return map_ahead(load, steps, threads=1 if decodes_ahead else 0)
