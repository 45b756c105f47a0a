"""`train --tune_trials`: a search whose cost is inside ε. `privacy/search.py` prices it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from filmfed.centralized.config import TuningSettings
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.tuning.uncharged import CLIP_RANGE
from filmfed.console import log
from filmfed.errors import InputError
from filmfed.models.prediction import Predictor
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.search import SCORE_SHARE, Search
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.run_folder import RunFolder
from filmfed.training.loop import Row

_RATE_SPREAD = 10.0
_SEARCHED = ("learning_rate", "l2_norm_clip")  # Neither changes a trial's privacy.


class ChargedSearch(Learner):
    """One step, which is the whole search. An interrupted search begins again, unseen."""

    def __init__(self, job: Job, tuning: TuningSettings) -> None:
        if not job.config.is_private:
            raise InputError("--charge_tuning needs a private run. Give a finite --epsilon.")
        if tuning.tune_trials < 2:
            raise InputError("A search inside ε needs --tune_trials=2 or more.")
        if tuning.public_validation and not job.task.dataset.validation:
            raise InputError("--public_validation needs data with a validation split.")
        config = dataclasses.replace(job.config, accountant="rdp")
        super().__init__(dataclasses.replace(job, config=config, stated_noise=None))
        self._tuning = tuning
        self._search = Search(tuning.tune_trials, tuning.trial_distribution)
        self._template = Descent(self.job)
        self._template.full_batch_shares = () if tuning.public_validation else (SCORE_SHARE,)
        self._arrays: Arrays = {}
        self._count = 0

    @functools.cached_property
    def plan(self) -> Plan:
        """Of each trial, with its score. --epsilon is that of the whole search."""
        alone = self._template.plan
        assert alone
        return self._search.calibrated(alone, self.config.epsilon) if self.config.epsilon else alone

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """A winner that was written out and then lost is charged too."""
        return self._search.guarantee(self.plan, sum(segments), seeded=self.job.secret.is_seeded)

    def run_to_end(self, run: RunFolder, annotate: Callable[[int], Row]) -> list[Row]:
        """Records no time, and nothing of the losers.

        The number of trials outlives an interruption, in an owner-only file. Were it drawn anew,
        small numbers would be likelier than the accountant assumes.
        """
        if (found := run.restore()) and found.step:
            self.restore(found)
            return found.rows
        count = self._search.draw_count(self.job.secret.generator("trial count"))
        self._count = run.kept_secret("trials", count)
        log.info("Searching. Progress is not shown, since the number of trials is secret.")
        row = self.advance(0)
        guarantee = self.guarantee(run.ledger.segments(1))
        assert guarantee
        rows = [{"step": self.plan.steps, "epsilon": guarantee.epsilon, **row}]
        run.save(Checkpoint(1, self.state()[0], rows))
        return rows

    def advance(self, index: int) -> Row:
        trials = (self._trial(number) for number in range(self._count))
        winner = max(trials, key=self._score)
        self.classifier = winner.classifier
        chosen = {name: np.array(getattr(winner.config, name)) for name in _SEARCHED}
        self._arrays = winner.weights() | chosen
        return {}

    def _trial(self, number: int) -> Descent:
        secret = self.job.secret.branch("trial", number)
        rng = secret.generator("candidate")
        config = dataclasses.replace(
            self.config,
            learning_rate=self.config.optimizer_and_rate()[1] * _RATE_SPREAD ** rng.uniform(-1, 1),
            l2_norm_clip=math.exp(rng.uniform(*np.log(CLIP_RANGE))),
        )
        job = dataclasses.replace(self.job, config=config, secret=secret, plan=self.plan)
        return Descent(job).fit()

    def _score(self, trial: Descent) -> float:
        """How many examples have the top class right. Each moves that count by at most 1."""
        task, public = self.job.task, self._tuning.public_validation
        split = task.dataset.splits["validation"] if public else self.job.train
        predictor = Predictor(trial.classifier, task.placement, self.config.physical_batch_size)
        top = predictor.logits(trial.weights(), task.inputs(split)).argmax(1)
        labels = split.labels
        right = labels[np.arange(len(top)), top] > 0 if labels.ndim == 2 else labels == top
        noise = 0.0 if public else self.plan.full_batch_noise[-1]
        return float(right.sum() + noise * trial.job.secret.normal("score", size=1)[0])

    def weights(self) -> Weights:
        return {name: value for name, value in self._arrays.items() if name not in _SEARCHED}

    def findings(self) -> dict[str, Any]:
        settings = {name: float(self._arrays[name]) for name in _SEARCHED}
        # Memory and compilations grow with the trials, whose number is secret.
        return {"tuning": {"settings": settings}, "peak_rss_mb": None, "compilations": None}

    def arrays(self) -> Arrays:
        return self._arrays

    def load(self, arrays: Arrays, step: int) -> None:
        self._arrays = arrays
