"""Heads without iteration, from one or two private sums over features of norm 1."""

import abc
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.normalizers import flattened
from filmfed.errors import InputError
from filmfed.models.weights import Weights
from filmfed.runs.checkpoints import Arrays
from filmfed.training.loop import Row
from filmfed.training.private_sums import example_records, private_sum

_WIDEST_SECOND_MOMENT = 8_192


class SolvedHead(Learner):
    """A method of one step, whose whole state is its weights."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._weights: Weights = {}

    def weights(self) -> Weights:
        return self._weights

    def arrays(self) -> Arrays:
        return self._weights

    def load(self, arrays: Arrays, step: int) -> None:
        self._weights = arrays


class ClosedForm(SolvedHead):
    """The head has no bias, so its choice does not depend on the length of a feature vector."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        model = job.classifier
        if model.extractor or model.cnn or model.hidden_units or job.config.augment:
            raise InputError(
                "Prototypes and least squares fit a linear head to fixed features. "
                "Use --adaptation=head, without --augment."
            )
        if model.multi_label:
            raise InputError("Prototypes and least squares need one label an image.")
        if model.normalization.kind == "none" and not job.normalizer.full_batch_noise:
            unit = dataclasses.replace(model.normalization, kind="l2")
            self.classifier = dataclasses.replace(model, normalization=unit)

    @abc.abstractmethod
    def solve(self, noise: Sequence[float | None]) -> np.ndarray:
        """The head's kernel, given a multiplier for each of `full_batch_shares`."""

    def unit(self, x: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(flattened(self.classifier.normalization(x)), 1)

    def class_sums(self, noise_multiplier: float | None, *, centred: bool) -> np.ndarray:
        """[width, classes], with sensitivity 1 in all.

        `centred` leaves out the mean of the columns, and spends its share on their differences.
        """
        classes = self.classifier.num_classes
        codes = np.eye(classes, dtype=np.float32) - centred / classes
        length = float(np.linalg.norm(codes[0]))

        def record(x: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
            return [self.unit(x), tf.gather(codes / length, tf.cast(labels, tf.int32))]

        return length * private_sum(
            example_records(self.inputs, record),
            noise_multiplier,
            self.job.secret.branch("class sums"),
        )

    def advance(self, index: int) -> Row:
        kernel = self.solve(self.full_batch_multipliers()[1]).astype(np.float32)
        self._weights = {"head.bias": np.zeros_like(kernel[0]), "head.weight": kernel}
        return {"examples": len(self.job.train)}


class Prototypes(ClosedForm):
    """Classifies by the cosine to each class's sum."""

    full_batch_shares = (1.0,)

    def solve(self, noise: Sequence[float | None]) -> np.ndarray:
        # Centring would drown a small class, so it needs classes that are known to be equal.
        sums = self.class_sums(noise[0], centred=bool(self.config.examples_per_class))
        return sums / np.maximum(np.linalg.norm(sums, axis=0), 1e-12)


class LeastSquares(ClosedForm):
    """Ridge regression on one-hot labels, from the class sums and Σxxᵀ."""

    full_batch_shares = (0.8, 0.2)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if (width := math.prod(self.classifier.feature_shape)) > _WIDEST_SECOND_MOMENT:
            raise InputError(
                f"--method=least_squares takes up to {_WIDEST_SECOND_MOMENT:,} features, and "
                f"this model has {width:,}. Use --method=prototypes."
            )

    def solve(self, noise: Sequence[float | None]) -> np.ndarray:
        secret = self.job.secret.branch("second moment")
        records = example_records(self.inputs, lambda x, _: [self.unit(x)] * 2)
        moment = private_sum(records, noise[1], secret)
        values, vectors = np.linalg.eigh((moment + moment.T).astype(np.float64) / 2)
        # The noise alone has eigenvalues up to this, so none below it says anything.
        noise_edge = (noise[1] or 0) * math.sqrt(2 * len(values))
        values = np.maximum(values, noise_edge) + self.config.ridge
        return vectors / values @ (vectors.T @ self.class_sums(noise[0], centred=True))
