"""One centralized run, from settings to `result.json`, whatever the method."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.centralized import auto
from filmfed.centralized.config import CentralConfig, TrainConfig
from filmfed.centralized.learner import Job, Learner, drawn
from filmfed.console import log
from filmfed.devices.feeds.inputs import Inputs
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.inspection import summary
from filmfed.imagesets.loading import check_for_run, given_or_loaded
from filmfed.imagesets.partition import NO_SCORE, with_test_examples
from filmfed.models.metrics import headline, record_scores
from filmfed.models.prediction import Predictor
from filmfed.models.saving.trained import save_trained, with_stored_weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Draw, Plan
from filmfed.privacy.secret import Secret
from filmfed.runs.charges import Charge
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.history import Result
from filmfed.runs.migrations.format_2 import has_old_draw
from filmfed.runs.noised_scores import RecordScores
from filmfed.runs.run_folder import RunFolder, open_run
from filmfed.training.choice import as_chosen_before
from filmfed.training.facts import draw_from
from filmfed.training.identity import data_facts, given_data, with_earlier_task
from filmfed.training.lifecycle import Training, run_to_end
from filmfed.training.loop import Row
from filmfed.training.spending import account_of
from filmfed.training.task import Task

_STEPS_A_PRICING = 100  # Pricing ε takes as long as this many steps on features.


def run_method(
    config: CentralConfig,
    command: str,
    dataset: Dataset | None,
    method: Callable[[Job], Learner],
    *,
    prepare: Callable[[Job, RunFolder, Callable[[Job], None]], Job] | None = None,
    may_grow: Sequence[str] = ("epochs",),
    curves: Sequence[str] = ("validation",),
) -> Result:
    """Trains, or resumes, and evaluates.

    Args:
      config: The run's settings.
      command: Its name in the run folder.
      dataset: In place of the data that the settings name.
      method: Makes the learner. It may first replace the job's classifier or normalizer.
      prepare: Changes the job's settings or its mechanism before that. If it reads the data to
        do so, it first calls the function that it is given, which charges and begins the run.
      may_grow: Settings by which a finished run can be extended.
      curves: The splits that are scored every `epochs_per_eval` epochs.
    """
    config.check_budget_is_stated()
    with open_run(config, command, [*may_grow, "epsilon"], data=given_data(config, dataset)) as run:
        config = run.as_begun(config)
        whole = given_or_loaded(dataset, with_earlier_task(config, run.resolved))
        log.info(summary(whole))
        is_begun = bool(run.resolved)
        check_for_run(whole, is_private=config.is_private, by_user=False, is_begun=is_begun)
        config, chosen = _settled(config, whole, run.resolved)
        dataset = with_test_examples(whole, config.test_fraction)
        train = drawn(config, dataset, is_old=has_old_draw(run.resolved))
        splits = _scored_splits(dataset, train)
        scores_undrawn = "test" in splits and not dataset.test
        data = data_facts(config, whole, {"test": config.test_fraction or scores_undrawn})
        job = _job(config, dataset, train, run.resolved, scores_undrawn=scores_undrawn)
        described = job.task.description(config) | ({"auto": chosen} if chosen else {})

        def begin(job: Job) -> None:
            early = run.next_config(
                data, job.task.identity(**splits), uncovered=job.uncovered, **described
            )
            account_of(run, early).check(Charge.of(run.path, early, None))
            run.begin(early)

        job = prepare(job, run, begin) if prepare else job
        return run_to_end(run, _CentralTraining(method(job), data, splits, curves, described))


def _job(
    config: CentralConfig,
    dataset: Dataset,
    train: Split,
    resolved: Mapping[str, Any],
    *,
    scores_undrawn: bool,
) -> Job:
    settings = config.for_population(len(train))
    job = Job.of(
        settings, Task(config, dataset, seed=config.seed, private=config.is_private), train
    )
    job = dataclasses.replace(job, stated_noise=resolved.get("noise_multiplier"))
    if config.examples_per_class or config.num_examples:
        job = dataclasses.replace(job, draw=draw_from(dataset, resolved))
    if scores_undrawn and job.draw is Draw.FROM_PRIVATE_DATA and config.is_private:
        # Either takes a few percent of the budget at most.
        noise = 30 / config.epsilon if config.epsilon else 10 * (config.noise_multiplier or 0)
        job = dataclasses.replace(job, score_noise=(noise,))
    return job


def _settled(
    config: CentralConfig, dataset: Dataset, resolved: Mapping[str, Any]
) -> tuple[CentralConfig, dict[str, Any]]:
    """The settings in effect, and those of them that `auto` chose."""
    if not (isinstance(config, TrainConfig) and config.is_automatic):
        return config, {}
    if flags := resolved.get("auto"):
        return as_chosen_before(config, flags), flags
    choice = auto.choose(config, dataset)
    settled = dataclasses.replace(config, **choice.flags)
    choice.announce()
    return settled, choice.flags


def _scored_splits(dataset: Dataset, train: Split) -> dict[str, Split]:
    """Without a test split, the examples that were not drawn stand in for one."""
    splits = dataset.splits | {"train": train}
    if "test" not in splits and len(train) < len(dataset.train):
        splits["test"] = dataset.train.subset(~np.isin(dataset.train.rows, train.rows))
        log.info("Testing on the %s examples that were not drawn.", f"{len(splits['test']):,}")
    if len(splits) == 1:
        log.warning(NO_SCORE)
    return splits


class _CentralTraining(Training):
    unit = "step"

    def __init__(
        self,
        learner: Learner,
        data: DataFacts,
        splits: dict[str, Split],
        curves: Sequence[str],
        described: dict[str, Any],
    ) -> None:
        self._learner, self._job, self._curves = learner, learner.job, curves
        self.steps, self.plan, self.data = learner.steps, learner.plan, data
        self._steps_per_eval = learner.config.epochs_per_eval * learner.steps_per_epoch
        stride = self._steps_per_eval or max(_STEPS_A_PRICING, learner.noised_steps // 10)
        self.milestones = math.ceil(learner.noised_steps / stride)
        self._splits, self._described = splits | {"train": self._job.train}, described
        self._inputs: dict[str, Inputs] = {}

    def fixed_facts(self) -> dict[str, Any]:
        identity = self._job.task.identity(**self._splits)
        return identity | self._learner.fixed_facts() | self._job.findings

    def description(self) -> dict[str, Any]:
        return self._described | {
            "population": len(self._job.train),
            "uncovered": self._job.uncovered,
        }

    def record_scores(self, folder: Path) -> dict[str, RecordScores]:
        task, split = self._job.task, self._splits["test"]
        classifier, weights = with_stored_weights(folder, self._learner.classifier)
        predictor = Predictor(classifier, task.placement, self._job.config.physical_batch_size)
        return {"test": record_scores(predictor.logits(weights, task.inputs(split)), split.labels)}

    def score_precision(self, guarantee: Guarantee) -> float:
        if self._job.config.test_fraction:
            return super().score_precision(guarantee)
        return self.plan.full_batch_noise[0] ** -2 if self.plan and self._job.score_noise else 0.0

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> list[Row]:
        learner = self._learner
        learner.job = dataclasses.replace(learner.job, secret=secret)  # No noise is drawn yet.
        log.info("Training on %d examples, on %s.", len(learner.inputs), self._job.task.placement)
        return learner.run_to_end(run, lambda step: epsilon_after(step) | self._curves_at(step))

    def charged(self, segments: Sequence[int]) -> Plan | None:
        return self._learner.charged(segments)

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        guarantee = self._learner.guarantee(segments)
        return guarantee and guarantee.noting(*self._job.notes).given(self._job.public_facts())

    def save_model(self, folder: Path) -> None:
        save_trained(folder, self._job.task, self._learner.classifier, self._learner.weights())

    def result(self, rows: list[Row]) -> dict[str, Any]:
        if lost := sum(row.get("non_finite", 0) for row in rows):
            effect = "They counted as zero." if self.plan else "Lower --learning_rate."
            log.warning("%d losses were not finite. %s", lost, effect)
        timed = [row for row in rows[1:] or rows if "examples" in row]  # The first step traces.
        examples, seconds = (sum(row[key] for row in timed) for key in ("examples", "seconds"))
        return {
            **{name: self._scores(name) for name in ("test", "validation", "train")},
            "examples_per_second": examples / seconds if timed else None,
            "compilations": self._job.task.placement.compilations,
            **self._job.findings,
            **self._learner.findings(),
        }

    def _curves_at(self, step: int) -> Row:
        row: Row = {}
        if self._steps_per_eval and (step % self._steps_per_eval == 0 or step == self.steps):
            for split in self._curves:
                if scores := self._scores(split):
                    name, value = headline(scores)
                    row[f"{split}_{name}"] = value
        return row

    @functools.cached_property
    def _predictor(self) -> Predictor:
        size = self._job.config.physical_batch_size
        return Predictor(self._learner.classifier, self._job.task.placement, size)

    def _scores(self, split: str) -> dict[str, Any] | None:
        if split in self._splits and split not in self._inputs:
            self._inputs[split] = self._job.task.inputs(self._splits[split])
        return self._predictor.evaluate(self._learner.weights(), self._inputs.get(split))
