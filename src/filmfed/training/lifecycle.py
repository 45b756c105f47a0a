"""The course of a training run, the same in both engines: charge, train, state ε, release."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filmfed.console import log
from filmfed.files import write_atomically
from filmfed.imagesets.dataset import Split
from filmfed.models.classifier import Model
from filmfed.privacy.guarantee import NOT_PRIVATE, Guarantee
from filmfed.privacy.odometer import Odometer
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs import stored
from filmfed.runs.charges import cost_of
from filmfed.runs.curves import plot_learning_curve
from filmfed.runs.disclosure import DataFacts, is_protected
from filmfed.runs.history import Result
from filmfed.runs.model_card import model_card
from filmfed.runs.noised_scores import RecordScores, noised_scores
from filmfed.runs.release import Release, why_no_release
from filmfed.runs.run_folder import RunFolder
from filmfed.spec.request import Request
from filmfed.spec.stored import repeating_flags
from filmfed.training import spending
from filmfed.training.identity import description_of, identity_of
from filmfed.training.loop import Row
from filmfed.training.task import Task, save_model


class Training(abc.ABC):
    """An engine's part in a run. Making one trains nothing.

    Attributes:
      unit: "round" or "step".
      steps: How many of those the run has.
      task: The model and its data.
      splits: "train", and any "validation" and "test", as the run uses them.
      data: What is known of the data.
      population: The number of training users or examples.
      milestones: How often in the run ε so far is priced.
    """

    unit: str
    steps: int
    task: Task
    splits: dict[str, Split]
    data: DataFacts
    population: int
    milestones: int = 10

    @property
    @abc.abstractmethod
    def plan(self) -> Plan | None:
        """The run's noise and sampling. None if it neither clips nor adds noise."""

    @abc.abstractmethod
    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> tuple[Model, list[Row]]:
        """Carries the run to its end.

        Args:
          run: Where checkpoints are read and written.
          secret: The source of noise and sampling.
          epsilon_after: From the number of finished steps to further entries of that step's row.

        Returns:
          The trained model, and a row of metrics for each step.
        """

    @abc.abstractmethod
    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Returns the guarantee of the ledger's segments of steps, or None if there is no noise."""

    @abc.abstractmethod
    def result(self, model: Model, rows: list[Row]) -> dict[str, Any]:
        """Returns the entries of `result.json`, other than the guarantee and the length."""

    @functools.cached_property
    def fixed_facts(self) -> dict[str, Any]:
        """What a resumed run must find unchanged."""
        return identity_of(self.task, **self.splits)

    def rescored(self, folder: Path, result: dict[str, Any]) -> dict[str, Any]:
        """Returns a finished run's result, with any further scores that the settings ask for."""
        return result

    def charged(self, segments: Sequence[int]) -> Plan | None:
        """Returns the plan under which those segments are priced."""
        return self.plan

    @property
    def is_correlated(self) -> bool:
        """Whether its noise has a state, which a run needs in order to go on."""
        return bool(self.plan and self.plan.mechanism.initial_state(1))

    def score_precision(self, guarantee: Guarantee) -> float:
        """Returns 1/z² for the least noise z with which held-out records can be scored."""
        precision = cost_of(guarantee).covered_precision()
        # Under a draw, one record can change both the training and the scored records.
        return precision if guarantee.file_epsilon is None else precision / 4

    def scores_by_record(self, model: Model, split: Split) -> RecordScores:
        """Returns a model's score on each user of a split, or each example if it has no rounds."""
        scores = self.task.predictor(model.classifier).scores(
            model.weights, self.task.inputs(split)
        )
        return scores.by_record(split.clients if self.unit == "round" else None)


def next_config(
    run: RunFolder, request: Request, training: Training, *, has_plan: bool = True
) -> dict[str, Any]:
    """Returns the `config.json` that the run would have. It refuses data that has changed.

    Without `has_plan` it leaves out the noise, which a search outside ε is still to settle.
    """
    facts, search = training.fixed_facts, request.spec.search
    found = description_of(training.task, request.spec.data) | {"population": training.population}
    if request.chosen:
        found["auto"] = request.chosen
    if search and not search.is_charged:
        found["uncovered"] = "its settings were tuned outside ε"
    if has_plan and (plan := training.plan):
        found |= {
            "noise_multiplier": plan.hypothetical().noise_multiplier,
            "mechanism": plan.describe(),
            "kept": {"epsilon": request.config.value_of("epsilon"), "delta": plan.delta},
        }
    keys = (*training.data.keys, facts["training_examples"])
    data = dataclasses.replace(training.data, keys=keys)
    return run.next_config(request.recorded(), data, facts, **found)


def planned_guarantee(
    run: RunFolder, request: Request, training: Training
) -> tuple[Guarantee | None, int]:
    """Returns what the run will state when it ends, and the number of its next segment of steps.

    It refuses a run that would pass --epsilon.
    """
    segments = run.planned_segments(training.steps, is_correlated=training.is_correlated)
    planned = _guarantee(request, training, segments)
    spending.check_epsilon(run, request, planned, has_restarted=len(segments) > 1)
    return planned, len(segments) - 1


def run_to_end(run: RunFolder, request: Request, training: Training) -> Result:
    """Begins, resumes or rebuilds the run, and returns what `result.json` holds."""
    if not (training.plan and training.plan.noise_multiplier):
        log.warning(NOT_PRIVATE)
    config, earlier, length = next_config(run, request, training), run.result(), f"{training.unit}s"
    has_model = earlier is not None and run.has_whole_model()
    if earlier and has_model and earlier[length] == training.steps:
        log.info("The run in %s is already finished.", run.path)
        if earlier.get("stopped_after"):
            log.info("A callback stopped it after round %d.", earlier["stopped_after"])
        guarantee = Guarantee.from_dict(earlier["privacy"]) if earlier["privacy"] else None
        spending.check_epsilon_is_kept(run, request)
        with spending.charged(run, request, config, guarantee, is_finished=True) as total:
            result = training.rescored(run.path, earlier)
            return _finish(run, request, training, result | {"account": total()})

    planned, segment = planned_guarantee(run, request, training)
    superseded = Release.read(run.path) if has_model else None
    with spending.charged(run, request, config, planned) as total:
        if earlier and superseded:
            _keep(run, superseded, f"{earlier[length]}-{length}")
        result = _train(run, request, training, segment)
        return _finish(run, request, training, result | {"account": total()})


def _guarantee(request: Request, training: Training, segments: Sequence[int]) -> Guarantee | None:
    if not (guarantee := training.guarantee(segments)):
        return None
    return dataclasses.replace(guarantee, noise_seeded=request.execution.noise_seed is not None)


def _card(release: Release) -> str:
    return model_card(release, repeating_flags(release))


def _keep(run: RunFolder, release: Release, name: str) -> None:
    """An extended run keeps its earlier model, which has the smaller ε."""
    folder = run.path / stored.EARLIER / name
    if not (folder / stored.WEIGHTS).exists():
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        release.write(folder, _card(release), shared=False)
        log.info("The model so far is kept in %s", folder)


def _train(run: RunFolder, request: Request, training: Training, segment: int) -> dict[str, Any]:
    if training.is_correlated:
        run.restart_lost_noise(training.steps)
    secret = spending.secret_of(run, request, training.plan, training.fixed_facts, segment)
    model, rows = training.train(run, secret, _EpsilonSoFar(run, training))
    guarantee = _guarantee(request, training, run.ledger.segments(training.steps))
    result = training.result(model, rows)
    save_model(run.path, training.task, model, request.spec.data)
    plot_learning_curve(run.path / "learning_curve.png", rows, training.unit)
    return result | {
        "privacy": guarantee.to_dict() if guarantee else None,
        "engine": request.execution.engine,
        f"{training.unit}s": training.steps,
    }


def _finish(run: RunFolder, request: Request, training: Training, result: dict[str, Any]) -> Result:
    """Writes the result, and then all that is made from it. It is safe to repeat."""

    def held_out_scores() -> dict[str, RecordScores]:
        model = training.task.stored_model(run.path)
        splits = {name: training.splits[name] for name in training.data.held_out}
        return {name: training.scores_by_record(model, split) for name, split in splits.items()}

    if training.task.classifier.text_head and result.get("test"):
        result["test"] |= training.task.zero_shot_scores(training.splits["test"])
    guarantee = Guarantee.from_dict(result["privacy"]) if result["privacy"] else None
    if guarantee and training.data.held_out and is_protected(run.config, result):
        secret = spending.secret_of(run, request, training.plan, training.fixed_facts, None)
        precision = training.score_precision(guarantee)
        result["noised_scores"] = noised_scores(run.path, held_out_scores, precision, secret)
    result = run.finish(result)
    release = Release.read(run.path)
    card = _card(release)
    write_atomically(run.path / stored.MODEL_CARD, card)
    if not why_no_release(run.config, result):
        release.write(run.path / stored.RELEASE, card, shared=True)
    if guarantee and guarantee.tuning_charged:
        run.hide_running_time()
    return Result(result, run.path)


@dataclasses.dataclass
class _EpsilonSoFar:
    run: RunFolder
    training: Training

    @functools.cached_property
    def _odometer(self) -> Odometer | None:
        """Made after the first step, when the ledger knows of any steps that were lost."""
        plan = self.training.charged(self.run.ledger.segments(0))
        if plan is None or not plan.noise_multiplier or not plan.steps:
            return None
        return Odometer(plan, self.training.milestones)

    def __call__(self, step: int) -> Row:
        segments, steps_left = self.run.ledger.segments(step), self.training.steps - step
        if self._odometer:
            return {"epsilon": self._odometer.bound(segments, steps_left)}
        if not steps_left and (guarantee := self.training.guarantee(segments)):
            return {"epsilon": guarantee.epsilon}
        return {}
