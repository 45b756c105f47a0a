"""`fl-sweep --charge_tuning`: a search whose cost is inside ε. `privacy/search.py` prices it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.fl.config import FederatedSweepConfig
from filmfed.fl.evaluation.scoring import Scoring
from filmfed.fl.planning.plan import clip_quantile, split_noise
from filmfed.fl.run import held_out_scores, with_public_facts
from filmfed.fl.simulation import Simulation
from filmfed.models.prediction import Predictor
from filmfed.models.saving.trained import save_trained
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.search import SCORE_SHARE, Search
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Checkpoint
from filmfed.runs.noised_scores import RecordScores
from filmfed.runs.run_folder import RunFolder
from filmfed.training.grid import Point
from filmfed.training.lifecycle import Training
from filmfed.training.loop import Row

_RATE_SPREAD = 10.0


class ChargedSweep(Training):
    """The whole search is one checkpoint. If it is interrupted, it begins again, unseen."""

    unit = "round"
    plan: Plan

    def __init__(
        self, config: FederatedSweepConfig, simulation: Simulation, points: Sequence[Point]
    ) -> None:
        """`simulation` is accounted by RDP. Without `points`, both learning rates are searched."""
        if config.public_validation and not simulation.federation.validation:
            raise InputError("--public_validation needs data with a validation split.")
        self._config, self._simulation, self._points = config, simulation, points
        self._search = Search(config.tune_trials, config.trial_distribution)
        self.steps, self.data = config.rounds, simulation.data_facts()
        _, alone = simulation.planned(score_share=0 if config.public_validation else SCORE_SHARE)
        assert alone
        self.plan = self._search.calibrated(alone, config.epsilon) if config.epsilon else alone
        # A refusal in the midst of the search would show what was drawn.
        for point in points or [{}]:
            candidate = dataclasses.replace(simulation.config, **point)
            if clip_quantile(candidate, self.plan.mechanism):
                split_noise(candidate, self.plan)
        self._weights, self._chosen = simulation.classifier.initial_weights(), Point()
        Scoring(simulation).check(self._weights)

    def fixed_facts(self) -> dict[str, Any]:
        return self._simulation.fixed_facts() | {"grid": list(self._points)}

    def description(self) -> dict[str, Any]:
        return self._simulation.description()

    @property
    def is_correlated(self) -> bool:
        return False  # No trial is ever resumed.

    def record_scores(self, folder: Path) -> dict[str, RecordScores]:
        return held_out_scores(self._simulation, folder, self.data.held_out)

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> list[Row]:
        """Records no time, and nothing of the losers.

        The number of trials outlives an interruption, in an owner-only file. Were it drawn anew,
        small numbers would be likelier than the accountant assumes.
        """
        found = run.restore()
        if not found or not found.step:
            drawn = self._search.draw_count(secret.generator("trial count"))
            count = run.kept_secret("trials", drawn)
            log.info("Searching. Progress is not shown, since the number of trials is secret.")
            trials = (self._trial(secret.branch("trial", number)) for number in range(count))
            _, chosen, weights = max(trials, key=lambda trial: trial[0])
            epsilon = self.guarantee(run.ledger.segments(self.steps)).epsilon
            found = Checkpoint(
                self.steps, weights, [{"round": self.steps, "epsilon": epsilon, **chosen}]
            )
            run.save(found)
        (row,) = found.rows
        self._chosen = {name: x for name, x in row.items() if name not in ("round", "epsilon")}
        self._weights = found.arrays
        return found.rows

    def _trial(self, secret: Secret) -> tuple[float, Point, Weights]:
        point, sampler = self._candidate(secret.generator("candidate")), self.plan.sampler
        config = dataclasses.replace(self._simulation.config, **point)
        simulation = dataclasses.replace(self._simulation, config=config)
        start = simulation.classifier.initial_weights()
        server = simulation.server(sampler, self.plan, start, secret.branch("rounds"))
        with simulation.rounds(server, sampler, secret) as rounds:
            for index in range(self.steps):
                rounds.step(index)
        weights = {name: value.numpy() for name, value in server.optimizer.weights.items()}
        return self._score(weights, secret), point, weights

    def _candidate(self, rng: np.random.Generator) -> Point:
        if self._points:
            return self._points[int(rng.integers(len(self._points)))]
        config = self._config
        rates = {
            "server_learning_rate": config.server_learning_rate
            or config.recipe.server_learning_rate,
            "client_learning_rate": config.client_learning_rate,
        }
        return {name: rate * _RATE_SPREAD ** rng.uniform(-1, 1) for name, rate in rates.items()}

    def _score(self, weights: Weights, secret: Secret) -> float:
        """The sum over users of the share of their examples whose top class is right.

        A user moves it by at most 1. Public validation data counts as one user, and gets no noise.
        """
        simulation, is_public = self._simulation, self._config.public_validation
        federation, task = simulation.federation, simulation.task
        split = federation.validation if is_public else federation.train
        assert split
        predictor = Predictor(simulation.classifier, task.placement, self._config.eval_batch_size)
        top = predictor.logits(weights, task.inputs(split)).argmax(1)
        labels = split.labels
        right = labels[np.arange(len(top)), top] > 0 if labels.ndim == 2 else labels == top
        if is_public:
            return float(right.mean())
        total = sum(right[own].mean() for own in federation.clients.positions)
        return float(total + self.plan.full_batch_noise[-1] * secret.normal("score", size=1)[0])

    def guarantee(self, segments: Sequence[int]) -> Guarantee:
        """A winner that was written out and then lost is charged too."""
        is_seeded = self._config.noise_seed is not None
        guarantee = self._search.guarantee(self.plan, len(segments), seeded=is_seeded)
        return with_public_facts(guarantee, self._simulation, self.plan.sampler.uses_order)

    def save_model(self, folder: Path) -> None:
        save_trained(folder, self._simulation.task, self._simulation.classifier, self._weights)

    def result(self, rows: list[Row]) -> dict[str, Any]:
        config = dataclasses.replace(self._simulation.config, **self._chosen)
        scores = Scoring(dataclasses.replace(self._simulation, config=config)).final(self._weights)
        # Memory grows with the trials, whose number is secret.
        return {**scores, "tuning": {"settings": self._chosen}, "peak_rss_mb": None}
