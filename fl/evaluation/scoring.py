"""Runs a federated run's evaluators on its held-out splits."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.files import to_json
from filmfed.fl.evaluation.by_user import by_user, dealt_like_training
from filmfed.fl.evaluation.fine_tuning import fine_tuned
from filmfed.fl.evaluation.personalization import Personalization
from filmfed.fl.evaluation.pooled import Pooled
from filmfed.fl.held_out import Evaluator, HeldOut
from filmfed.fl.simulation import Simulation
from filmfed.imagesets.dataset import Split
from filmfed.imagesets.partition import Clients
from filmfed.models.metrics import headline
from filmfed.models.prediction import Predictor
from filmfed.models.purity import blamed_on
from filmfed.models.weights import Weights
from filmfed.training.loop import Row


class Scoring:
    """Scores weights on a simulation's validation and test splits, without noise."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._parts = simulation, simulation.parts
        self.classifier = simulation.classifier
        federation = simulation.federation
        self._splits = {"test": federation.test, "validation": federation.validation}
        self._inputs: dict[str, Inputs] = {}
        self._own = [self._parts.evaluator] if self._parts.evaluator else []
        self._pooled = Pooled(self._parts.metrics or {})
        fine_tuning = simulation.spec.scoring.fine_tuning
        self._personalize_epochs = fine_tuning.epochs if fine_tuning else 0

    def check(self, weights: Weights) -> None:
        """Refuses, before any training, what would fail or find nothing after it."""
        if self._personalize_epochs:
            self._check_personalization()
        if not (self._own or self._parts.metrics):
            return
        if not any(self._splits.values()):
            raise InputError(
                "Your metrics and evaluator have no validation or test data to score. "
                "Hold some clients out with --validation_clients."
            )
        made_up = self._made_up(weights)
        with blamed_on("A metric"):
            self._pooled(made_up)
        for evaluator in self._own:
            with blamed_on("The evaluator"):
                if not isinstance(scores := evaluator(made_up), Mapping):
                    raise InputError(f"The evaluator must return a dict, not {scores!r}.")
                to_json(dict(scores))

    def _check_personalization(self) -> None:
        if not any(self._users.values()):
            raise InputError(
                "--personalize_epochs needs held-out data whose users are known. Give the test "
                "split client ids, or hold some clients out with --test_fraction."
            )
        for name, users in self._users.items():
            if users and max(map(len, users)) < 2:
                log.warning(
                    "--personalize_epochs gives no %s score: every user there has one image, and "
                    "needs one to tune on and another to score.",
                    name,
                )
            elif not users and name == "test":
                log.warning("--personalize_epochs gives no test score: its users are not known.")

    def row(self, weights: Mapping[str, Any]) -> Row:
        """Returns the validation scores that go in a round's metrics."""
        if not self._splits["validation"]:
            return {}
        held_out = self._held_out("validation", weights)
        pooled = self._pooled(held_out)
        own = _scores(self._own, held_out)
        shown = [headline(pooled)[0], "loss", *self._pooled.metrics]
        numeric = {name: x for name, x in own.items() if isinstance(x, numbers.Real)}
        scores = {name: pooled[name] for name in shown} | numeric
        return {f"validation_{name}": value for name, value in scores.items()}

    def final(self, weights: Weights) -> dict[str, Any]:
        """Returns every score of each split, or None where there is no such split."""
        evaluators: list[Evaluator] = [self._pooled, by_user]
        if self._personalize_epochs:
            evaluators.append(Personalization(self._personalize_epochs, self._simulation.spec.seed))
        return {
            name: _scores([*evaluators, *self._own], self._held_out(name, weights))
            if split
            else None
            for name, split in self._splits.items()
        }

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return self._simulation.task.predictor(self.classifier)

    def _held_out(self, name: str, weights: Mapping[str, Any]) -> HeldOut:
        split = self._splits[name]
        arrays = {key: np.asarray(x) for key, x in weights.items()}
        assert split
        if name not in self._inputs:
            self._inputs[name] = self._simulation.task.inputs(split)
        return HeldOut(
            weights=arrays,
            labels=split.labels,
            users=self._users[name],
            predict=lambda weights, at: self._predictor.logits(weights, self._inputs[name], at),
            fine_tune=functools.partial(fine_tuned, self._simulation, split, arrays),
            num_classes=self.classifier.num_classes,
        )

    @functools.cached_property
    def _users(self) -> dict[str, Sequence[np.ndarray] | None]:
        federation = self._simulation.federation
        spec = self._simulation.spec

        def users_of(name: str, split: Split) -> Sequence[np.ndarray] | None:
            is_held_out_clients = (
                spec.clients.test_fraction if name == "test" else spec.clients.validation_clients
            )
            if federation.synthetic and not is_held_out_clients:
                return dealt_like_training(split.labels, federation, spec.seed)
            return None if split.clients is None else Clients.from_owners(split.clients).positions

        return {name: users_of(name, split) for name, split in self._splits.items() if split}

    def _made_up(self, weights: Weights) -> HeldOut:
        """Returns a split of two users, who each have every class twice."""
        classifier = self.classifier
        classes = np.tile(np.arange(classifier.num_classes), 4)
        one_hot = (classes[:, None] == np.arange(classifier.num_classes)).astype(np.uint8)
        return HeldOut(
            weights=weights,
            labels=one_hot if classifier.multi_label else classes,
            users=np.array_split(np.arange(len(classes)), 2),
            predict=lambda _, positions: one_hot[positions] - np.float32(0.5),
            fine_tune=lambda users, _: iter([weights] * len(users)),
        )


def _scores(evaluators: Sequence[Evaluator], held_out: HeldOut) -> dict[str, Any]:
    return {name: x for evaluator in evaluators for name, x in evaluator(held_out).items()}
