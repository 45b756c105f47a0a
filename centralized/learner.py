"""What every method is given, and what it must give back."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from filmfed.centralized.config import CentralConfig
from filmfed.centralized.normalizers import Centring, Normalizer
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.few_shot import draw_examples, draw_keys, draw_shots
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.plan import Draw, Plan, make_plan
from filmfed.privacy.public_facts import PublicFacts
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.migrations.format_2 import old_draw_keys
from filmfed.runs.run_folder import RunFolder
from filmfed.training.facts import public_facts
from filmfed.training.loop import Row, run_steps
from filmfed.training.task import Task

_STATISTICS = ("offset", "scale")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One model to train.

    Attributes:
      config: The settings, with δ filled in if it depends on the data.
      task: The backbone and the data.
      train: The private examples.
      classifier: The model, before any statistics of the features are known.
      normalizer: Finds those statistics.
      secret: For noise and sampling. Each job needs its own.
      stated_noise: The multiplier that a resumed run began with.
      mechanism: Of the sampled steps.
      plan: Overrides the config's budget, when this is one trial among several that share it.
      draw: Whether `train` was drawn from more examples, and how that is accounted.
      score_noise: The multiplier for scoring the examples that were not drawn. One example can
        change both those and the drawn ones, so it is a full-batch sum of the plan.
      uncovered: Why ε does not cover all that is done with the data, if it does not.
      findings: Further entries of the result.
      notes: Further sentences of the privacy statement.
    """

    config: CentralConfig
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
    uncovered: str | None = None
    findings: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: CentralConfig, task: Task, train: Split) -> "Job":
        classifier, normalizer = task.classifier, Normalizer()
        if config.centring_share:
            classifier = dataclasses.replace(classifier, normalization=Normalization("l2"))
            normalizer = Centring(config.centring_share)
        return cls(
            config=config,
            task=task,
            train=train,
            classifier=classifier,
            normalizer=normalizer,
            secret=Secret(config.noise_seed),
        )

    def public_facts(self, *further_draws: str) -> PublicFacts:
        sizes = {
            name: getattr(self.config, name) for name in ("examples_per_class", "num_examples")
        }
        draws = [
            f"--{name}={size}" for name, size in sizes.items() if size and self.draw is Draw.NONE
        ]
        draws += further_draws
        in_order = self.mechanism.sampler(len(self.train), 1).uses_order
        return public_facts(self.task.dataset, len(self.train), draws, turns_by_id=in_order)


def drawn(
    config: CentralConfig, dataset: Dataset, times: int = 1, *, is_old: bool = False
) -> Split:
    """Returns the examples that the settings ask for, or a multiple of that many.

    `is_old` repeats the draw of a run that an earlier release began.
    """
    train, shots = dataset.train, config.examples_per_class
    if not (shots or config.num_examples):
        return train
    if is_old:
        keys = old_draw_keys(len(train), config.seed, by_class=bool(shots))
    else:
        keys = draw_keys(train, config.seed)
    if shots:
        return draw_shots(train, dataset.class_names, times * shots, keys)
    return draw_examples(train, times * (config.num_examples or 0), keys)


class Learner(abc.ABC):
    """A method, as a resumable sequence of steps. Making one checks its settings, and is cheap.

    Attributes:
      steps: Of the loop. A method without iteration has one.
      steps_per_epoch: How often there is a model worth evaluating.
      noised_steps: How many of the steps are sampled Gaussian sums.
      batch_size: The expected size of their samples.
      full_batch_shares: The method's own full-batch sums, as shares of what the normalizer leaves.
      classifier: With the features' statistics, once the first step has run.
    """

    steps = steps_per_epoch = 1
    noised_steps = 0
    full_batch_shares: tuple[float, ...] = ()

    def __init__(self, job: Job) -> None:
        self.job, self.config, self.classifier = job, job.config, job.classifier
        self.batch_size = len(job.train)

    @functools.cached_property
    def sampler(self) -> Sampler:
        return self.job.mechanism.sampler(len(self.job.train), self.batch_size)

    @abc.abstractmethod
    def advance(self, index: int) -> Row:
        """Runs the step after `index` finished ones. A row's "examples" counts towards speed."""

    @abc.abstractmethod
    def weights(self) -> Weights:
        """The model so far."""

    @abc.abstractmethod
    def arrays(self) -> Arrays:
        """What `load` needs to carry on."""

    @abc.abstractmethod
    def load(self, arrays: Arrays, step: int) -> None: ...

    @functools.cached_property
    def inputs(self) -> Inputs:
        """Of the private examples. The first use fills the feature cache, if they need it."""
        return self.job.task.inputs(self.job.train, training=True)

    @functools.cached_property
    def plan(self) -> Plan | None:
        """None for a run without the mechanism."""
        job = self.job
        if job.plan or not self.config.clips:
            return job.plan
        left = 1 - sum(job.normalizer.full_batch_shares)
        if left <= 0:
            raise InputError("The features' statistics leave nothing of the budget for training.")
        own = (left * share for share in self.full_batch_shares)
        return make_plan(
            self.config,
            unit="example",
            mechanism=job.mechanism,
            population=len(job.train),
            sample_size=self.batch_size,
            steps=self.noised_steps,
            full_batch_noise=(*job.score_noise, *job.normalizer.full_batch_noise),
            full_batch_shares=(*job.normalizer.full_batch_shares, *own),
            stated_noise=job.stated_noise,
            draw=job.draw,
        )

    def full_batch_multipliers(self) -> tuple[Sequence[float | None], Sequence[float | None]]:
        """The multipliers of the normalizer's sums, and of the method's own."""
        normalizer = self.job.normalizer
        first = len(normalizer.full_batch_noise) + len(normalizer.full_batch_shares)
        last = first + len(self.full_batch_shares)
        noise = (
            self.plan.full_batch_noise[len(self.job.score_noise) :] if self.plan else (None,) * last
        )
        return noise[:first], noise[first:last]

    def charged(self, segments: Sequence[int]) -> Plan | None:
        """The plan for the ledger's segments. Each may have drawn the full-batch sums anew."""
        plan = self.plan
        return plan and dataclasses.replace(
            plan, full_batch_noise=plan.full_batch_noise * len(segments)
        )

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        plan, noised = self.charged(segments), segments if self.noised_steps else []
        return plan.guarantee(noised, seeded=self.job.secret.is_seeded) if plan else None

    def secrets(self) -> Arrays:
        """The state of correlated noise. `load` gets it among the arrays, unless it was lost."""
        return {}

    def fixed_facts(self) -> dict[str, Any]:
        """What a resumed run must find unchanged in any data of the method's own."""
        return {}

    def findings(self) -> dict[str, Any]:
        """Further entries of the result."""
        return {}

    def run_to_end(self, run: RunFolder, annotate: Callable[[int], Row]) -> list[Row]:
        return run_steps(run, self, self.steps, "step", annotate)

    def fit(self) -> Self:
        """Runs every step, and writes nothing."""
        for index in range(self.steps):
            self.step(index)
        return self

    def step(self, index: int) -> Row:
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
        found = {name: getattr(self.classifier.normalization, name) for name in _STATISTICS}
        statistics = {name: x for name, x in found.items() if x is not None}
        return self.arrays() | statistics, self.secrets()

    def restore(self, checkpoint: Checkpoint) -> None:
        arrays = checkpoint.arrays | checkpoint.secrets
        found: dict[str, Any] = {name: arrays.pop(name, None) for name in _STATISTICS}
        fitted = dataclasses.replace(self.classifier.normalization, **found)
        self.classifier = dataclasses.replace(self.classifier, normalization=fitted)
        self.load(arrays, checkpoint.step)
