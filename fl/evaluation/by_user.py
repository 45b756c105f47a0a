"""How each user fares: the distribution of a score over users."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.fl.held_out import HeldOut
from filmfed.imagesets.partition import Clients, Federation
from filmfed.keys import generator


def by_user(held_out: HeldOut) -> dict[str, Any]:
    """Returns the distribution of users' scores as "per_client", if any user has a score."""
    if not held_out.users:
        return {}
    labels = held_out.labels
    scores = np.array([held_out.scores.of_user(own) for own in held_out.users])
    sizes = np.array([len(own) for own in held_out.users])
    has_score = ~np.isnan(scores)
    if not has_score.any():
        return {}
    return {
        "per_client": distribution(scores[has_score].tolist(), sizes[has_score].tolist(), labels)
    }


def user_score(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns accuracy, or for multi-label data F1: a user has too few examples for AP.

    F1 is NaN for a user with no true label and no predicted one, since there is nothing to score.
    """
    if labels.ndim == 1:
        return float(np.mean(logits.argmax(1) == labels))
    predicted, true = logits > 0, labels > 0
    marked = predicted.sum() + true.sum()
    return float(2 * np.sum(predicted & true) / marked) if marked else math.nan


def summary(scores: Sequence[float]) -> dict[str, float]:
    """Returns the mean, the median and the tenth percentile of the scores."""
    median, p10 = np.percentile(scores, [50, 10]).tolist()
    return {"mean": float(np.mean(scores)), "median": median, "p10": p10}


def distribution(
    scores: Sequence[float], sizes: Sequence[int], labels: np.ndarray
) -> dict[str, Any]:
    """Returns the summary and deciles of users' scores, and their mean by the users' sizes.

    `sizes` are the users' numbers of examples, which are binned by powers of two. The shape of
    `labels` says which score it is.
    """
    levels = np.log2(sizes).astype(int)
    by_examples = [
        {
            "least": 2**level,
            "most": 2 ** (level + 1) - 1,
            "clients": int(np.sum(levels == level)),
            "mean": float(np.mean(scores, where=levels == level)),
        }
        for level in np.unique(levels).tolist()
    ]
    return {
        "score": "accuracy" if labels.ndim == 1 else "f1",
        **summary(scores),
        "clients": len(scores),
        "deciles": np.percentile(scores, range(0, 101, 10)).tolist(),
        "by_examples": by_examples,
    }


def dealt_like_training(labels: np.ndarray, federation: Federation, seed: int) -> list[np.ndarray]:
    """Returns held-out positions for each made-up user, with the classes that it trains on.

    An example goes to the owner of a random training example of its class, or of any class if
    there is none or the data has several labels an image.
    """
    train = federation.train
    rng = generator(seed, "held-out users")
    assert train.clients is not None
    like = rng.integers(len(train), size=len(labels))
    if labels.ndim == 1:
        by_class = np.argsort(train.labels, kind="stable")
        first, stop = (
            np.searchsorted(train.labels[by_class], labels, s) for s in ("left", "right")
        )
        is_seen = first < stop
        like[is_seen] = by_class[rng.integers(first[is_seen], stop[is_seen])]
    return Clients.from_owners(train.clients[like]).positions
