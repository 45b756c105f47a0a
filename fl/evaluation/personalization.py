"""Personalization (Wang et al., 2019): each held-out user fine-tunes the model on its own data."""

import dataclasses
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.fl.evaluation.by_user import distribution, summary, user_score
from filmfed.fl.held_out import HeldOut
from filmfed.keys import generator


@dataclasses.dataclass(frozen=True)
class Personalization:
    """The evaluator that tunes on a random half of each user's data, and scores the rest.

    On multi-label data a user counts only if that rest has a true label. F1 is then defined both
    before and after, so that both are over the same users.
    """

    epochs: int
    seed: int

    def __call__(self, held_out: HeldOut) -> dict[str, Any]:
        rng = generator(self.seed, "personalization")
        everyone = held_out.users or []
        users = [rng.permutation(own) for own in everyone if len(own) > 1]
        if not users:
            return {}
        too_small = len(everyone) - len(users)
        labels = held_out.labels
        if labels.ndim == 2:
            users = [own for own in users if labels[np.array_split(own, 2)[1]].any()]
            if not users:
                log.warning("Personalization has no score, since no scored image has a label.")
                return {}
        tuning, scored = zip(*(np.array_split(own, 2) for own in users), strict=True)
        before = [held_out.scores.of_user(own) for own in scored]
        after = [
            user_score(held_out.predict(weights, own), labels[own])
            for weights, own in zip(held_out.fine_tune(tuning, self.epochs), scored, strict=True)
        ]
        return {
            "personalized": {
                **distribution(after, list(map(len, users)), labels),
                "before": summary(before),
                "share_improved": float(np.mean(np.greater(after, before))),
                "too_small": too_small,
            }
        }
