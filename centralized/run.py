"""The centralized engine's part in a run, whatever the method."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.methods.audited_descent import AuditedDescent
from filmfed.centralized.methods.closed_form import ClosedFormHead
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.methods.prototypes import Prototypes
from filmfed.centralized.probing.feedback import FeedbackAlignment
from filmfed.centralized.probing.langevin import Langevin
from filmfed.centralized.probing.pate import Pate
from filmfed.console import log
from filmfed.devices.feeds.inputs import Inputs
from filmfed.imagesets.dataset import Split
from filmfed.models.classifier import Model
from filmfed.models.metrics import headline
from filmfed.models.prediction import Predictor
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.run_folder import RunFolder
from filmfed.spec.groups import PateSettings
from filmfed.spec.methods import ClosedFormSpec, DescentSpec, LangevinSpec, PrototypesSpec
from filmfed.training.identity import identity_of
from filmfed.training.loop import Row, run_steps
from filmfed.training.search import Searchable

_STEPS_PER_EPSILON = 100  # Computing ε takes as long as this many steps on features.
_LEARNERS: dict[type, Callable[[Job], Learner]] = {
    DescentSpec: Descent,
    LangevinSpec: Langevin,
    ClosedFormSpec: ClosedFormHead,
    PrototypesSpec: Prototypes,
    PateSettings: Pate,
}


def learner_of(job: Job) -> Learner:
    """Returns the learner of the job's method."""
    method = job.spec.method
    if job.task.execution.engine == "tf_privacy":
        from filmfed.centralized.tf_privacy_engine import check_job  # It loads tf-keras.

        check_job(job)
    if job.spec.audit:
        return AuditedDescent(job)
    if isinstance(method, DescentSpec) and method.feedback:
        return FeedbackAlignment(job)
    return _LEARNERS[type(method)](job)


class CentralTraining(Searchable):
    """Runs one learner, and scores it.

    Args:
      job: The model to train.
      splits: Its training examples, and those that it is scored on.
      data: What is known of them.
      tuning: The best trial of a search outside ε, if that chose the job's settings.
    """

    unit = "step"

    def __init__(
        self,
        job: Job,
        splits: dict[str, Split],
        data: DataFacts,
        tuning: Mapping[str, Any] | None = None,
    ) -> None:
        self._job = job
        self._tuning = {"tuning": tuning} if tuning else {}
        self._learner = learner = learner_of(job)
        self.task, self.splits, self.data = job.task, splits, data
        self.steps = learner.steps
        self.population = len(job.train)
        self._steps_per_eval = job.spec.scoring.interval * learner.steps_per_epoch
        stride = self._steps_per_eval or max(_STEPS_PER_EPSILON, learner.noised_steps // 10)
        self.milestones = math.ceil(learner.noised_steps / stride)
        self._inputs: dict[str, Inputs] = {}

    @property
    def plan(self) -> Plan | None:
        """The run's noise and sampling. None if it neither clips nor adds noise."""
        return self._learner.plan

    @functools.cached_property
    def fixed_facts(self) -> dict[str, Any]:
        """What a resumed run must find unchanged."""
        return identity_of(self.task, **self.splits) | self._learner.fixed_facts() | self._tuning

    def score_precision(self, guarantee: Guarantee) -> float:
        """Returns 1/z² for held-out examples. Those that were not drawn have noise of their own."""
        if self._job.spec.examples.test_fraction:
            return super().score_precision(guarantee)
        return guarantee.one_off_noise_multipliers[0] ** -2 if self._job.score_noise else 0.0

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> tuple[Model, list[Row]]:
        """Runs or resumes the learner's steps."""
        learner = self._learner
        learner.job = dataclasses.replace(learner.job, secret=secret)  # No noise is drawn yet.
        log.info("Training on %d examples, on %s.", self.population, self.task.placement)
        rows = run_steps(
            run, learner, self.steps, "step", lambda step: epsilon_after(step) | self._curves(step)
        )
        return learner.model(), rows

    def fit(self, plan: Plan, secret: Secret) -> Model:
        """Runs all the steps of one trial of a search, and writes nothing."""
        return learner_of(dataclasses.replace(self._job, plan=plan, secret=secret)).fit()

    def charged(self, segments: Sequence[int]) -> Plan | None:
        """Returns the plan under which those segments are priced."""
        return self._learner.charged(segments)

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Returns the guarantee of the ledger's segments of steps, or None without noise."""
        if not (guarantee := self._learner.guarantee(segments)):
            return None
        if search := self._job.spec.search:
            guarantee = guarantee.noting(
                f"The settings were chosen by {search.trials} trials on the same examples, "
                "outside ε."
            )
        return self.with_public_facts(guarantee)

    def with_public_facts(self, guarantee: Guarantee) -> Guarantee:
        """Returns the guarantee with what it assumes of the data."""
        return guarantee.given(self._job.public_facts())

    def scores(self, model: Model) -> dict[str, Any]:
        """Returns the model's exact scores on each split, or None for one that there is not."""
        return self._scores(self.task.predictor(model.classifier), model)

    def result(self, model: Model, rows: list[Row]) -> dict[str, Any]:
        """Returns the scores, the speed, and whatever the method has found."""
        if lost := sum(row.get("non_finite", 0) for row in rows):
            effect = "They counted as zero." if self.plan else "Lower --learning_rate."
            log.warning("%d losses were not finite. %s", lost, effect)
        timed = [row for row in rows[1:] or rows if "examples" in row]  # The first step traces.
        examples, seconds = (sum(row[key] for row in timed) for key in ("examples", "seconds"))
        return {
            **self._scores(self._predictor, model),
            "examples_per_second": examples / seconds if timed else None,
            "compilations": self.task.placement.compilations,
            **self._tuning,
            **self._learner.findings(),
        }

    def _curves(self, step: int) -> Row:
        if not self._steps_per_eval or (step % self._steps_per_eval and step != self.steps):
            return {}
        found = self._scores(self._predictor, self._learner.model(), self._job.spec.scoring.splits)
        headlines = {split: headline(scores) for split, scores in found.items() if scores}
        return {f"{split}_{name}": value for split, (name, value) in headlines.items()}

    @functools.cached_property
    def _predictor(self) -> Predictor:
        """Made after the first step, when the classifier has the features' statistics."""
        return self.task.predictor(self._learner.classifier)

    def _scores(
        self,
        predictor: Predictor,
        model: Model,
        splits: Sequence[str] = ("test", "validation", "train"),
    ) -> dict[str, Any]:
        for name in splits:
            if name in self.splits and name not in self._inputs:
                self._inputs[name] = self.task.inputs(self.splits[name])
        return {name: predictor.evaluate(model.weights, self._inputs.get(name)) for name in splits}
