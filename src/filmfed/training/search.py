"""A search for hyperparameters whose cost is inside ε. `privacy/search.py` prices it."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.partition import Clients
from filmfed.models.classifier import Model
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.search import Search
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Checkpoint
from filmfed.runs.run_folder import RunFolder
from filmfed.spec.grid import Point
from filmfed.spec.run import RunSpec
from filmfed.training.lifecycle import Training
from filmfed.training.loop import Row

_RATE_SPREAD = 10.0


class Searchable(Training):
    """A training that can be one trial. Its plan then includes the noise on its score."""

    @abc.abstractmethod
    def fit(self, plan: Plan, secret: Secret) -> Model:
        """Trains a model under the search's plan, and writes nothing."""

    @abc.abstractmethod
    def scores(self, model: Model) -> dict[str, Any]:
        """Returns the model's exact scores, by split."""

    @abc.abstractmethod
    def with_public_facts(self, guarantee: Guarantee) -> Guarantee:
        """Returns the guarantee with what it assumes of the data and of the user's own parts."""


def rate_near(rate: float, rng: np.random.Generator) -> float:
    """Draws a learning rate log-uniformly, within a factor of ten of this one."""
    return rate * _RATE_SPREAD ** rng.uniform(-1, 1)


class ChargedSearch(Training):
    """The whole search is one checkpoint. If it is interrupted, it begins again, unseen.

    Args:
      spec: The run. Its --epsilon is that of the whole search.
      trial_at: Returns the training at a point. No point may change what a trial costs.
      draw_point: Draws a trial's point, independently of all others.
      steps: What the run's folder counts the search as.
    """

    def __init__(
        self,
        spec: RunSpec,
        trial_at: Callable[[Point], Searchable],
        draw_point: Callable[[np.random.Generator], Point],
        steps: int,
    ) -> None:
        assert spec.search
        if not spec.is_private:
            raise InputError("--charge_tuning needs a private run. Give a finite --epsilon.")
        if spec.search.trials < 2:
            raise InputError("A search inside ε needs --tune_trials=2 or more.")
        self._spec, self._trial_at, self._draw_point = spec, trial_at, draw_point
        self._template = template = trial_at({})
        self._is_public = spec.search.public_validation
        if self._is_public and "validation" not in template.splits:
            raise InputError("--public_validation needs data with a validation split.")
        self._search = Search(spec.search.trials, spec.search.distribution)
        self.unit, self.steps, self.task = template.unit, steps, template.task
        self.splits, self.data, self.population = (
            template.splits,
            template.data,
            template.population,
        )

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan of each trial, with its score."""
        alone, budget = self._template.plan, self._spec.privacy
        assert alone and budget
        return self._search.calibrated(alone, budget.epsilon) if budget.epsilon else alone

    @property
    def is_correlated(self) -> bool:
        """No trial is ever resumed, so the state of its noise is never needed."""
        return False

    def score_precision(self, guarantee: Guarantee) -> float:
        """Held-out records are scored as they would be after one run."""
        return self._template.score_precision(guarantee)

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> tuple[Model, list[Row]]:
        """Runs the trials, and records no time and nothing of the losers.

        The number of trials outlives an interruption, in an owner-only file. Were it drawn anew,
        small numbers would be likelier than the accountant assumes.
        """
        found = run.restore()
        if not found or not found.step:
            drawn = self._search.draw_count(secret.generator("trial count"))
            count = run.kept_secret("trials", drawn)
            log.info("Searching. Progress is not shown, since the number of trials is secret.")
            trials = (self._trial(secret.branch("trial", number)) for number in range(count))
            _, point, model = max(trials, key=lambda trial: trial[0])
            epsilon = self.guarantee(run.ledger.segments(self.steps)).epsilon
            row = {self.unit: self.plan.steps, "epsilon": epsilon, **point}
            found = Checkpoint(self.steps, model.arrays(), [row])
            run.save(found)
        return Model.from_arrays(self.task.classifier, found.arrays), found.rows

    def _trial(self, secret: Secret) -> tuple[float, Point, Model]:
        point = self._draw_point(secret.generator("candidate"))
        model = self._trial_at(point).fit(self.plan, secret)
        return self._score(model, secret), point, model

    def _score(self, model: Model, secret: Secret) -> float:
        """Sums, over records, the share of their examples whose top class is right.

        With a single label, that is whether it is rightly predicted to be there or not. A record
        moves the sum by at most 1. Public validation data gets no noise.
        """
        split = self.splits["validation" if self._is_public else "train"]
        scores = self.task.predictor(model.classifier).scores(
            model.weights, self.task.inputs(split)
        )
        right = np.concatenate([_is_top_right(*block) for block in scores.blocks()])
        if self._is_public:
            return float(right.mean())
        total = right.sum()
        if self.plan.unit == "user":
            assert split.clients is not None
            total = sum(right[own].mean() for own in Clients.from_owners(split.clients).positions)
        return float(total + self.plan.full_batch_noise[-1] * secret.normal("score", size=1)[0])

    def guarantee(self, segments: Sequence[int]) -> Guarantee:
        """Prices the search. A winner that was written out and then lost is charged too."""
        return self._template.with_public_facts(self._search.guarantee(self.plan, len(segments)))

    def result(self, model: Model, rows: list[Row]) -> dict[str, Any]:
        """Returns the winner's scores and settings."""
        (row,) = rows
        point = {name: x for name, x in row.items() if name not in (self.unit, "epsilon")}
        # These would hint at the number of trials, which is secret.
        hidden = dict.fromkeys(("peak_rss_mb", "compilations", "examples_per_second"))
        return {**self._trial_at(point).scores(model), "tuning": {"settings": point}, **hidden}


def _is_top_right(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    top = logits.argmax(1)
    if labels.ndim == 1:
        return labels == top
    if labels.shape[1] == 1:
        return ((logits > 0) == (labels > 0))[:, 0]
    return labels[np.arange(len(top)), top] > 0
