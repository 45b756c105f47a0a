"""A cohort shared out among Ray workers, which return partial sums and never see the noise."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import Placement
from filmfed.fl.clients.rule import Broadcast
from filmfed.fl.engine.partial_sums import PartialSum, Summation
from filmfed.fl.engine.program import CohortTrainer, KeptRows
from filmfed.fl.engine.schedule import Schedule
from filmfed.training.workers import Workers


@dataclasses.dataclass(frozen=True)
class RayTrainer:
    """The `CohortTrainer` over Ray workers, which each hold a trainer and a placement.

    The driver's placement counts the programs that workers compile.
    """

    workers: Workers
    schedule: Schedule
    summation: Summation
    placement: Placement

    def train(
        self,
        round_index: int,
        cohort: np.ndarray,
        broadcast: Broadcast,
        kept: Mapping[int, np.ndarray],
    ) -> tuple[PartialSum, KeptRows]:
        """Returns the cohort's sum and what its clients keep, from one share a worker."""
        sent = tf.nest.map_structure(np.asarray, broadcast)
        tasks = [
            (round_index, share, sent, {c: kept[c] for c in share.tolist() if c in kept})
            for share in self.schedule.shares(cohort, self.workers.count)
        ]
        totals = []
        next_kept: KeptRows = {}
        for total, rows, programs in self.workers.map(_train_share, tasks):
            totals.append(tf.nest.map_structure(tf.constant, total))
            next_kept |= rows
            self.placement.training_programs.extend(programs[self.placement.compilations :])
        return self.summation.merged(totals), next_kept


def _train_share(
    worker: tuple[CohortTrainer, Placement], task: tuple[Any, ...]
) -> tuple[PartialSum, KeptRows, list[str]]:
    (trainer, placement) = worker
    (round_index, share, sent, kept) = task
    total, rows = trainer.train(round_index, share, tf.nest.map_structure(tf.constant, sent), kept)
    return tf.nest.map_structure(np.asarray, total), rows, placement.training_programs
