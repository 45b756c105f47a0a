"""The closed-form head of the federated engine, with every example as one record."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.learner import Job, SolvedHead
from filmfed.errors import InputError
from filmfed.models.classifier import Normalization
from filmfed.spec.methods import ClosedFormSpec
from filmfed.training.closed_form.fitting import (
    check_fits_closed_form,
    fit_head,
    weights_and_normalization,
)
from filmfed.training.closed_form.means import Balance, Factors, Noisy, Rows
from filmfed.training.closed_form.statistics import label_rows, unit
from filmfed.training.loop import Row
from filmfed.training.private_sums import private_sum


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
        self._refinement_steps = method.refinement_steps
        self.full_batch_shares = method.shares

    def advance(self, index: int) -> Row:
        """Fits the head and the normalization of its features."""
        shape = self.classifier.feature_shape
        width = math.prod(shape)
        multi_label = self.classifier.multi_label
        arrays = fit_head(_MeansOverExamples(self), width, multi_label, self._refinement_steps)
        self.solution, normalization = weights_and_normalization(arrays, shape)
        self.classifier = dataclasses.replace(self.classifier, normalization=normalization)
        return {"examples": len(self.job.train)}


class _MeansOverExamples:
    """The `PrivateMeans` in which each example is one record."""

    def __init__(self, learner: SolvedHead) -> None:
        self._learner = learner
        self._numbers = itertools.count()

    def of_rows(self, rows: Rows, clip: float) -> Noisy:
        return self._mean(lambda x, y: [rows(x, y)], clip)

    def of_products(self, factors: Factors, balance: Balance | None = None) -> Noisy:
        return self._mean(lambda x, y: [unit(each, axis=1) for each in factors(x, y)], 1.0)

    def _mean(
        self, record: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]], clip: float
    ) -> Noisy:
        learner, number = self._learner, next(self._numbers)
        _, multipliers = learner.full_batch_multipliers()
        noise = multipliers[number] or 0.0
        count = len(learner.inputs)

        def records(features: tf.Tensor, labels: tf.Tensor) -> list[np.ndarray]:
            rows = label_rows(labels.numpy(), learner.classifier.num_classes)
            vectors = unit(features.numpy().reshape(len(rows), -1), axis=1)
            return [x.astype(np.float32) for x in record(vectors, rows)]

        secret = learner.job.secret.branch("closed form", number)
        total = private_sum(learner.records(records), noise, secret, clip=clip)
        return Noisy(total / count, noise * clip / count)
