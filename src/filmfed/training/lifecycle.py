"""The life of a training run, the same in both engines: charge, train, state ε, release."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filmfed.console import log
from filmfed.files import write_atomically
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
from filmfed.training import spending
from filmfed.training.loop import Row


class Training(abc.ABC):
    """An engine's part in a run. Making one checks the settings, and trains nothing.

    Attributes:
      unit: "round" or "step".
      steps: How many of those the run has.
      plan: None for a run that neither clips nor adds noise.
      data: What is known of its data.
      milestones: How often in the run ε so far is priced.
    """

    unit: str
    steps: int
    plan: Plan | None
    data: DataFacts
    milestones: int = 10

    @abc.abstractmethod
    def fixed_facts(self) -> dict[str, Any]:
        """What a resumed run must find unchanged."""

    @abc.abstractmethod
    def description(self) -> dict[str, Any]:
        """What else `config.json` records of the data and the model."""

    @abc.abstractmethod
    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> list[Row]:
        """Carries the run to its end. Each row of metrics gets `epsilon_after` its step."""

    @abc.abstractmethod
    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Of the ledger's segments of steps."""

    @abc.abstractmethod
    def save_model(self, folder: Path) -> None: ...

    @abc.abstractmethod
    def result(self, rows: list[Row]) -> dict[str, Any]:
        """The entries of `result.json` other than the guarantee and the length."""

    @abc.abstractmethod
    def record_scores(self, folder: Path) -> dict[str, RecordScores]:
        """Scores the folder's model on each record of each split in `data.held_out`."""

    def rescored(self, folder: Path, result: dict[str, Any]) -> dict[str, Any]:
        """Returns a finished run's result, with any further scores that the settings ask for."""
        return result

    def charged(self, segments: Sequence[int]) -> Plan | None:
        """The plan under which those segments are priced."""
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


def next_config(run: RunFolder, training: Training) -> dict[str, Any]:
    """Returns the `config.json` that the run would have. It refuses data that has changed."""
    plan, epsilon = training.plan, run.settings.recorded()["epsilon"]
    facts = training.fixed_facts()
    data = dataclasses.replace(
        training.data, keys=(*training.data.keys, facts["training_examples"])
    )
    return run.next_config(
        data,
        facts,
        noise_multiplier=plan and plan.hypothetical().noise_multiplier,
        mechanism=plan and plan.describe(),
        kept={"epsilon": epsilon, "delta": plan.delta} if plan else {},
        **training.description(),
    )


def planned_guarantee(run: RunFolder, training: Training) -> tuple[Guarantee | None, int]:
    """Returns what the run will state when it ends, and the number of its next segment of steps.

    It refuses a run that would pass --epsilon.
    """
    segments = run.planned_segments(training.steps, is_correlated=training.is_correlated)
    planned = training.guarantee(segments)
    spending.check_epsilon(run, planned, has_restarted=len(segments) > 1)
    return planned, len(segments) - 1


def run_to_end(run: RunFolder, training: Training) -> Result:
    """Begins, resumes or rebuilds the run, and returns what `result.json` holds."""
    if not (training.plan and training.plan.noise_multiplier):
        log.warning(NOT_PRIVATE)
    config, earlier, length = next_config(run, training), run.result(), f"{training.unit}s"
    has_model = earlier is not None and run.has_whole_model()
    if earlier and has_model and earlier[length] == training.steps:
        log.info("The run in %s is already finished.", run.path)
        guarantee = earlier["privacy"] and Guarantee.from_dict(earlier["privacy"])
        spending.check_epsilon_is_kept(run)
        with spending.charged(run, config, guarantee, is_finished=True) as total:
            result = training.rescored(run.path, earlier)
            return _finish(run, training, result | {"account": total()})

    planned, segment = planned_guarantee(run, training)
    superseded = Release.read(run.path) if has_model else None
    with spending.charged(run, config, planned) as total:
        if earlier and superseded:
            _keep(run, superseded, f"{earlier[length]}-{length}")
        result = _train(run, training, segment)
        return _finish(run, training, result | {"account": total()})


def _keep(run: RunFolder, release: Release, name: str) -> None:
    """An extended run keeps its earlier model, which has the smaller ε."""
    folder = run.path / stored.EARLIER / name
    if not (folder / stored.WEIGHTS).exists():
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        release.write(folder, model_card(release), shared=False)
        log.info("The model so far is kept in %s", folder)


def _train(run: RunFolder, training: Training, segment: int) -> dict[str, Any]:
    if training.is_correlated:
        run.restart_lost_noise(training.steps)
    secret = spending.secret_of(run, training.plan, training.fixed_facts(), segment)
    rows = training.train(run, secret, _EpsilonSoFar(run, training))
    guarantee = training.guarantee(run.ledger.segments(training.steps))
    result = training.result(rows)
    training.save_model(run.path)
    plot_learning_curve(run.path / "learning_curve.png", rows, training.unit)
    return result | {
        "privacy": guarantee and guarantee.to_dict(),
        f"{training.unit}s": training.steps,
    }


def _finish(run: RunFolder, training: Training, result: dict[str, Any]) -> Result:
    """Writes the result, and then all that is made from it. It is safe to repeat."""
    guarantee = result["privacy"] and Guarantee.from_dict(result["privacy"])
    if training.data.held_out and is_protected(run.config, result):
        result["noised_scores"] = noised_scores(
            run.path,
            functools.partial(training.record_scores, run.path),
            training.score_precision(guarantee),
            spending.secret_of(run, training.plan, training.fixed_facts(), None),
        )
    result = run.finish(result)
    release = Release.read(run.path)
    card = model_card(release)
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
