"""A head of class prototypes, from one private sum over features of norm 1."""

import dataclasses
import math

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.learner import Job, SolvedHead
from filmfed.centralized.normalizers import flattened
from filmfed.errors import InputError
from filmfed.models.weights import Weights
from filmfed.training.closed_form.statistics import label_rows, signal_share
from filmfed.training.loop import Row
from filmfed.training.private_sums import private_sum

_WEIGHT_BESIDE_NAMES = 0.35  # Chosen on held-out examples.


class Prototypes(SolvedHead):
    """Classifies by the cosine to each class's sum.

    The head has no bias, so its choice does not depend on the length of a feature vector.
    """

    full_batch_shares = (1.0,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        model = job.classifier
        if model.extractor:
            raise InputError(
                "Prototypes are a linear head on fixed features. Use --adaptation=head."
            )
        if model.multi_label:
            raise InputError("Prototypes need one label an image.")
        if model.normalization.kind == "none" and not job.normalizer.full_batch_noise:
            unit = dataclasses.replace(model.normalization, kind="l2")
            self.classifier = dataclasses.replace(model, normalization=unit)

    def advance(self, index: int) -> Row:
        """Solves for the head."""
        (noise_multiplier,) = self.full_batch_multipliers()[1]
        sums = self.class_sums(noise_multiplier)
        kernel = (sums / np.maximum(np.linalg.norm(sums, axis=0), 1e-12)).astype(np.float32)
        self.solution = {"head.bias": np.zeros_like(kernel[0]), "head.weight": kernel}
        if self.classifier.text_head:
            self.solution = self._added_to_names(kernel, sums, noise_multiplier or 0.0)
        return {"examples": len(self.job.train)}

    def _added_to_names(self, kernel: np.ndarray, sums: np.ndarray, noise: float) -> Weights:
        """The more of the sums is noise, the less the prototypes change the head from the names."""
        head = self.classifier.initial_weights()
        trust = math.sqrt(signal_share(sums, noise))
        weight = _WEIGHT_BESIDE_NAMES * trust * np.linalg.norm(head["head.weight"], axis=0)
        return head | {"head.weight": head["head.weight"] + weight * kernel}

    def class_sums(self, noise_multiplier: float | None) -> np.ndarray:
        """Returns each class's noised sum of features, [features, classes], of sensitivity 1."""
        classes = self.classifier.num_classes
        # This leaves out the mean of the columns, and spends its share on their differences. It
        # would drown a small class, so it needs classes that are known to be equal.
        centre = 1 / classes if self.job.spec.examples.examples_per_class else 0
        length = float(np.linalg.norm(label_rows(np.zeros(1), classes)[0] - centre))

        def record(features: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
            unit = tf.math.l2_normalize(flattened(self.classifier.normalization(features)), 1)
            return [unit, tf.constant((label_rows(labels.numpy(), classes) - centre) / length)]

        records, secret = self.records(record), self.job.secret.branch("class sums")
        return length * private_sum(records, noise_multiplier, secret)
