"""What every method is given, and what it must give back."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from filmfed.backend import tf
from filmfed.centralized.heads import classifier_with, normalizer_of
from filmfed.centralized.normalizers import Normalizer
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Split
from filmfed.models.classifier import Classifier, Model
from filmfed.models.split_scores import example_blocks
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.plan import Draw, Plan, make_plan
from filmfed.privacy.public_facts import PublicFacts
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.search import SCORE_SHARE
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.spec.run import CentralSpec
from filmfed.training.identity import public_facts
from filmfed.training.loop import Row
from filmfed.training.private_sums import Factors, example_records
from filmfed.training.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One model to train.

    Attributes:
      spec: The run.
      task: The backbone and the data.
      train: The private examples.
      classifier: The model, before any statistics of the features are known.
      normalizer: Finds those statistics.
      secret: The source of noise and sampling. Each job needs its own.
      stated_noise: The multiplier that a resumed run began with.
      mechanism: The mechanism of the sampled steps.
      plan: Overrides the spec's budget, when this is one trial among several that share it.
      draw: Whether `train` was drawn from more examples, and how that is accounted.
      score_noise: The multiplier for scoring the examples that were not drawn. One example can
        change both those and the drawn ones, so it is a full-batch sum of the plan.
    """

    spec: CentralSpec
    task: Task
    train: Split
    classifier: Classifier
    normalizer: Normalizer
    secret: Secret
    stated_noise: float | None = None
    mechanism: Mechanism = dataclasses.field(default_factory=Gaussian)
    plan: Plan | None = None
    draw: Draw = Draw.NONE
    score_noise: tuple[float, ...] = ()

    @classmethod
    def of(cls, spec: CentralSpec, task: Task, train: Split) -> Self:
        """Returns the job of training the spec's head, and its adaptation, on these examples."""
        return cls(
            spec=spec,
            task=task,
            train=train,
            classifier=classifier_with(spec.head, task.classifier),
            normalizer=normalizer_of(spec.head, task.classifier.feature_shape),
            secret=Secret(task.execution.noise_seed),
        )

    def public_facts(self, *further_draws: str) -> PublicFacts:
        """Returns what the guarantee takes to be public, with any further draws outside ε."""
        draws = []
        for name in ("examples_per_class", "num_examples"):
            if (size := self.spec.examples.value_of(name)) and self.draw is Draw.NONE:
                draws.append(f"--{name}={size}")
        population = len(self.train)
        in_order = self.mechanism.sampler(population, 1).uses_order
        draws += further_draws
        return public_facts(self.task.dataset, population, draws, turns_by_id=in_order)


class Learner(abc.ABC):
    """A method, as a resumable sequence of steps. Making one checks its settings, and is cheap.

    Attributes:
      steps: The steps of the loop. A method without iteration has one.
      steps_per_epoch: How often there is a model worth evaluating.
      noised_steps: How many of the steps are sampled Gaussian sums.
      batch_size: The expected size of their samples.
      full_batch_shares: The method's own full-batch sums, as shares of what the normalizer leaves.
      classifier: The model, with the features' statistics once the first step has run.
    """

    steps = steps_per_epoch = 1
    noised_steps = 0
    full_batch_shares: tuple[float, ...] = ()

    def __init__(self, job: Job) -> None:
        self.job = job
        self.classifier = job.classifier
        self.batch_size = len(job.train)

    @functools.cached_property
    def sampler(self) -> Sampler:
        """The sampler that draws each batch."""
        return self.job.mechanism.sampler(len(self.job.train), self.batch_size)

    @abc.abstractmethod
    def advance(self, index: int) -> Row:
        """Runs the step after `index` finished ones. A row's "examples" counts towards speed."""

    @abc.abstractmethod
    def weights(self) -> Weights:
        """Returns the trained weights so far."""

    @abc.abstractmethod
    def arrays(self) -> Arrays:
        """Returns what `load` needs to carry on."""

    @abc.abstractmethod
    def load(self, arrays: Arrays, step: int) -> None:
        """Goes back to the state after `step` steps, from `arrays` and any `secrets`."""

    def model(self) -> Model:
        """Returns the model so far."""
        return Model(self.classifier, self.weights())

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The private examples. The first use fills the feature cache, if they need it."""
        return self.job.task.inputs(self.job.train, training=True)

    @functools.cached_property
    def plan(self) -> Plan | None:
        """The noise and the sampling. None for a run that neither clips nor adds noise."""
        job, search = self.job, self.job.spec.search
        if job.plan or not job.spec.privacy:
            return job.plan
        left = 1 - sum(job.normalizer.full_batch_shares)
        if left <= 0:
            raise InputError("The features' statistics leave nothing of the budget for training.")
        own = list(self.full_batch_shares)
        if search and search.is_charged and not search.public_validation:
            own.append(SCORE_SHARE)
        return make_plan(
            job.spec.privacy,
            unit="example",
            mechanism=job.mechanism,
            population=len(job.train),
            sample_size=self.batch_size,
            steps=self.noised_steps,
            full_batch_noise=(*job.score_noise, *job.normalizer.full_batch_noise),
            full_batch_shares=(*job.normalizer.full_batch_shares, *(left * x for x in own)),
            stated_noise=job.stated_noise,
            draw=job.draw,
        )

    def full_batch_multipliers(self) -> tuple[Sequence[float | None], Sequence[float | None]]:
        """Returns the noise multipliers of the normalizer's sums, and those of the method's own."""
        normalizer = self.job.normalizer
        first = len(normalizer.full_batch_noise) + len(normalizer.full_batch_shares)
        last = first + len(self.full_batch_shares)
        noise: Sequence[float | None] = (None,) * last
        if self.plan:
            noise = self.plan.full_batch_noise[len(self.job.score_noise) :]
        return noise[:first], noise[first:last]

    def charged(self, segments: Sequence[int]) -> Plan | None:
        """Returns the plan for the ledger's segments. Each may have drawn the sums anew."""
        if not (plan := self.plan):
            return None
        return dataclasses.replace(plan, full_batch_noise=plan.full_batch_noise * len(segments))

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Returns the guarantee of the ledger's segments, or None if there is no noise."""
        if not (plan := self.charged(segments)):
            return None
        noised = segments if self.noised_steps else []
        return plan.guarantee(noised, seeded=self.job.secret.is_seeded)

    def secrets(self) -> Arrays:
        """Returns the state of correlated noise. `load` gets it too, unless it was lost."""
        return {}

    def fixed_facts(self) -> dict[str, Any]:
        """Returns what a resumed run must find unchanged in any data of the method's own."""
        return {}

    def findings(self) -> dict[str, Any]:
        """Returns further entries of the result."""
        return {}

    def fit(self) -> Model:
        """Runs every step, writes nothing, and returns the model."""
        for index in range(self.steps):
            self.step(index)
        return self.model()

    def step(self, index: int) -> Row:
        """Runs the step after `index` finished ones. The first also finds any statistics."""
        if index == 0 and (noise := self.full_batch_multipliers()[0]):
            job = self.job
            fitted = job.normalizer.fit(
                self.classifier.normalization,
                job.task.features(job.train),
                noise,
                job.secret.branch("normalizer"),
            )
            self.classifier = dataclasses.replace(self.classifier, normalization=fitted)
        return self.advance(index)

    def state(self) -> tuple[Arrays, Arrays]:
        """Returns the arrays of a checkpoint, and its secrets."""
        return self.arrays() | self.classifier.statistics(), self.secrets()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Goes back to a checkpoint."""
        arrays = checkpoint.arrays | checkpoint.secrets
        self.classifier = self.classifier.with_statistics(arrays)
        statistics = self.classifier.statistics()
        self.load(
            {name: x for name, x in arrays.items() if name not in statistics}, checkpoint.step
        )


class SolvedHead(Learner):
    """A method of one step, whose whole state is the weights that it has solved for."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.solution: Weights = {}

    def records(self, record: Callable[[tf.Tensor, tf.Tensor], Factors]) -> Iterator[Factors]:
        """Yields what `example_records` does, in chunks that may have a column for each class."""
        for features, labels in example_records(self.inputs, lambda *pair: pair):
            for block in example_blocks(len(labels), self.classifier.num_classes):
                yield record(features[block], labels[block])

    def weights(self) -> Weights:
        """Returns the weights that were solved for."""
        return self.solution

    def arrays(self) -> Arrays:
        """Returns the same weights, which are its whole state."""
        return self.solution

    def load(self, arrays: Arrays, step: int) -> None:
        """Takes a stored solution."""
        self.solution = arrays
