"""A cohort shared out among Ray workers, which return partial sums and never see the noise."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.experiments.workers import Workers, start_workers
from filmfed.fl.cohort import CohortTrainer
from filmfed.fl.config import FederatedConfig
from filmfed.fl.pieces import SummingPieces
from filmfed.fl.schedule import Schedule
from filmfed.fl.simulation import Simulation
from filmfed.fl.summing import PartialSum, Summer
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.loading import load_dataset
from filmfed.imagesets.partition import federate
from filmfed.models.classifier import Normalization
from filmfed.models.gradients import Tensors
from filmfed.models.task import Task


@dataclasses.dataclass(frozen=True)
class DistributedTrainer:
    """Has the `train` of a `CohortTrainer`."""

    workers: Workers
    schedule: Schedule
    summer: Summer

    def train(
        self, round_index: int, cohort: np.ndarray, weights: Tensors, broadcast: Sequence[tf.Tensor]
    ) -> PartialSum:
        sent = tf.nest.map_structure(lambda tensor: tensor.numpy(), (weights, broadcast))
        shares = self.schedule.shares(cohort, self.workers.count)
        tasks = [(round_index, share, *sent) for share in shares]
        return self.summer.merged(self.workers.map(_train_share, tasks))


@contextlib.contextmanager
def distributed_trainer(
    simulation: Simulation, dataset: Dataset | None, pieces: SummingPieces, summer: Summer
) -> Iterator[DistributedTrainer]:
    """Workers read the data from its path, unless it was given as an object."""
    config = dataclasses.replace(simulation.config, noise_seed=None)
    normalization = simulation.classifier.normalization
    build = functools.partial(_load_worker, config, dataset, normalization, pieces, summer.shapes)
    with start_workers(config, build) as workers:
        yield DistributedTrainer(
            workers, Schedule(simulation.federation.clients, config, 0), summer
        )


def _load_worker(
    config: FederatedConfig,
    dataset: Dataset | None,
    normalization: Normalization,
    pieces: SummingPieces,
    shapes: Mapping[str, tuple[int, ...]],
) -> CohortTrainer:
    dataset = dataset or load_dataset(config, federated=True)
    task = Task(config, dataset, seed=config.seed, private=False)  # The driver has checked it.
    classifier = dataclasses.replace(task.classifier, normalization=normalization)
    simulation = Simulation(config, federate(dataset, config, config.seed), task, classifier)
    return simulation.cohort_trainer(Summer(pieces, shapes))


def _train_share(trainer: CohortTrainer, task: tuple[Any, ...]) -> list[np.ndarray]:
    round_index, share, *sent = task
    total = trainer.train(round_index, share, *tf.nest.map_structure(tf.constant, sent))
    return [tensor.numpy() for tensor in total]
