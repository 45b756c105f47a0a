"""PATE's teachers: many small models, side by side, each on examples that no other sees."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from filmfed.centralized.batch_sums import BatchSums
from filmfed.centralized.dp_sgd import DpSgd
from filmfed.centralized.update_rules import Adam
from filmfed.console import progress_bar
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.placement import Placement
from filmfed.imagesets.dataset import Images, Split, Vectors
from filmfed.keys import key_of
from filmfed.models.classifier import Classifier
from filmfed.models.prediction import Predictor
from filmfed.models.weights import Weights
from filmfed.privacy.samplers import PoissonSampler
from filmfed.privacy.secret import Secret
from filmfed.threads import core_count, map_ahead
from filmfed.training.means import PlainMean

_PARAMETERS_AT_ONCE = 2**22


def assigned(split: Split, teachers: int) -> list[np.ndarray]:
    """Returns each teacher's positions in the split, chosen by each example's content alone."""
    source = split.source

    def teacher_of(row: int) -> int:
        if isinstance(source, Vectors):
            return key_of(source.read(np.array([row])).tobytes()) % teachers
        assert isinstance(source, Images)
        return key_of(source.image(row).tobytes()) % teachers

    threads = core_count() if isinstance(source, Images) else 0
    owners = np.fromiter(map_ahead(teacher_of, split.rows.tolist(), threads), np.int64)
    ends = np.cumsum(np.bincount(owners, minlength=teachers))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class FullBatchTrainer:
    """Trains teachers and students by full-batch Adam on the summed loss, without privacy.

    No model depends on any other model's examples.
    """

    classifier: Classifier
    steps: int
    learning_rate: float
    seed: int
    placement: Placement
    physical_batch_size: int | None = None

    def optimizer(self, inputs: Inputs, models: int = 1) -> DpSgd:
        """Returns the step for so many models, among which the inputs are divided."""
        mean, everyone = PlainMean(1), PoissonSampler(len(inputs), len(inputs))
        sums = BatchSums(
            self.classifier,
            inputs,
            mean,
            self.placement,
            expected_size=len(inputs) / models,
            many_models=True,
            physical_batch_size=self.physical_batch_size,
        )
        return DpSgd(everyone, sums, mean, Adam(self.learning_rate), Secret())

    def train(self, optimizer: DpSgd, members: Sequence[np.ndarray]) -> list[Weights]:
        """Returns the weights of one model for each array of example positions in `members`."""
        state = optimizer.start(self.classifier.initial_weights(self.seed), len(members))
        for _ in range(self.steps):
            state, _ = optimizer.step(state, members)
        return optimizer.models(state)

    def votes(self, private: Inputs, queries: Inputs, teachers: int) -> np.ndarray:
        """Trains so many teachers, and returns their votes, [queries, classes].

        The counts have no noise yet, so they must stay secret, as must the teachers.
        """
        members, optimizer = assigned(private.split, teachers), self.optimizer(private, teachers)
        predictor = Predictor(self.classifier, self.placement, self.physical_batch_size)
        parameters = sum(value.size for value in self.classifier.initial_weights().values())
        together = max(1, _PARAMETERS_AT_ONCE // parameters)
        counts = np.zeros((len(queries), self.classifier.num_classes), np.int64)
        with progress_bar("Teachers", teachers, "teacher", leave=False) as bar:
            for first in range(0, teachers, together):
                block = members[first : first + together]
                for own, weights in zip(block, self.train(optimizer, block), strict=True):
                    # Classes that a teacher never saw tie, so it does not vote for them.
                    if len(seen := np.unique(private.split.labels[own])):
                        choices = seen[predictor.logits(weights, queries)[:, seen].argmax(1)]
                        counts[np.arange(len(queries)), choices] += 1
                bar.update(len(block))
        return counts
