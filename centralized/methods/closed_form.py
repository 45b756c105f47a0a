"""The closed-form head of the federated engine, with every example as one record."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.learner import Job, SolvedHead
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.models.classifier import Normalization
from filmfed.runs.checkpoints import Arrays
from filmfed.spec.methods import ClosedFormSpec
from filmfed.training.closed_form.fitting import (
    LAYER,
    check_fits_closed_form,
    fit_head,
    model_with_head,
)
from filmfed.training.closed_form.means import Balance, Factors, Noisy, Projection, Rows, Vote
from filmfed.training.closed_form.statistics import label_rows, unit
from filmfed.training.loop import Row
from filmfed.training.private_sums import private_sum

_FEWEST_IN_A_GROUP = 16


class ClosedFormHead(SolvedHead):
    """A linear head on whitened features, from a few private means."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        method = job.spec.method
        assert isinstance(method, ClosedFormSpec)
        if job.classifier.extractor:
            raise InputError(
                "--method=closed_form fits a head to fixed features. Use --adaptation=head."
            )
        check_fits_closed_form(job.classifier.feature_shape)
        self.classifier = dataclasses.replace(job.classifier, normalization=Normalization("l2"))
        self._method = method
        self._layer: Arrays = {}
        self.full_batch_shares = method.shares
        if method.chooses_layer:
            job.task.every_layer()

    def advance(self, index: int) -> Row:
        """Fits the head and the normalization of its features."""
        job = self.job
        arrays = fit_head(_MeansOverExamples(self), self._method, job.task, job.train)
        self._layer = {name: x for name, x in arrays.items() if name == LAYER}
        self.classifier, self.solution = model_with_head(job.task, arrays)
        return {"examples": len(job.train)}

    def arrays(self) -> Arrays:
        """Returns the head's weights, and the layer that it reads if that was chosen."""
        return self.solution | self._layer

    def load(self, arrays: Arrays, step: int) -> None:
        """Takes a stored head, and cuts the backbone at its layer."""
        self._layer = {name: x for name, x in arrays.items() if name == LAYER}
        self.solution = {name: x for name, x in arrays.items() if name != LAYER}
        if self._layer:
            self.job.task.cut_at(*arrays[LAYER].tolist())
            shape = self.job.task.classifier.feature_shape
            self.classifier = dataclasses.replace(self.classifier, feature_shape=shape)


class _MeansOverExamples:
    """The `PrivateMeans` in which each example is one record."""

    def __init__(self, learner: SolvedHead) -> None:
        self._learner = learner
        self._numbers = itertools.count()

    def of_votes(self, vote: Vote, features: Inputs) -> Noisy:
        """Examples vote in groups, to which each is assigned by its own content alone.

        One example can turn its group's vote round, and so votes count half.
        """
        split, classes = features.split, self._learner.classifier.num_classes
        count = 1 << max(0, (len(split) // _FEWEST_IN_A_GROUP).bit_length() - 1)
        groups = content_hashes(split.source, split.rows) % np.uint64(count)
        votes = []
        for group in np.unique(groups):
            own = np.flatnonzero(groups == group)
            votes.append(vote(features.read(own), label_rows(split.labels[own], classes)))
        total, noise = self._sum([[np.array(votes, np.float32) / 2]], 1.0)
        return Noisy(2 * total / count, 2 * noise / count, count)

    def of_rows(self, rows: Rows, clip: float) -> Noisy:
        return self._mean(lambda x, y: [rows(x, y)], clip)

    def of_products(self, factors: Factors, balance: Balance | None = None) -> Noisy:
        return self._mean(lambda x, y: [unit(each, axis=1) for each in factors(x, y)], 1.0)

    def of_projections(
        self, factors: Factors, balance: Balance | None, project: Projection, clip: float
    ) -> Noisy:
        def projections(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
            left, right = (unit(each, axis=1) for each in factors(features, labels))
            return np.sum(left @ project.direction * right, 1, keepdims=True) - project.offset

        return self.of_rows(projections, clip)

    def _mean(
        self, record: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]], clip: float
    ) -> Noisy:
        learner = self._learner

        def records(features: tf.Tensor, labels: tf.Tensor) -> list[np.ndarray]:
            rows = label_rows(labels.numpy(), learner.classifier.num_classes)
            vectors = unit(features.numpy().reshape(len(rows), -1), axis=1)
            return [x.astype(np.float32) for x in record(vectors, rows)]

        total, noise = self._sum(learner.records(records), clip)
        count = len(learner.inputs)
        return Noisy(total / count, noise / count, count)

    def _sum(self, chunks: Iterable[Sequence[Any]], clip: float) -> tuple[np.ndarray, float]:
        learner, number = self._learner, next(self._numbers)
        _, multipliers = learner.full_batch_multipliers()
        noise = multipliers[number] or 0.0
        secret = learner.job.secret.branch("closed form", number)
        return private_sum(chunks, noise, secret, clip=clip), noise * clip
