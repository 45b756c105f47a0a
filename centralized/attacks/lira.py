"""The likelihood-ratio attack (Carlini et al., 2022), with every model the target in turn.

Statistics, membership and scores are [models, examples]. A higher score says "member".
"""

import math
from typing import Any

import numpy as np
from scipy import special, stats
from sklearn.metrics import auc, roc_curve

RATES = (0.001, 0.01, 0.1)
_FEWEST_FALSE_POSITIVES = 10
_ROC_RATES = np.union1d(np.logspace(-6, 0, 121), np.linspace(0, 1, 101))


def confidence(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns log p − log(1 − p) of each true class, from [examples, classes] logits.

    It stays exact where p rounds to 1.
    """
    others, at = logits.astype(np.float64), (np.arange(len(labels)), labels)
    own = others[at]
    others[at] = -np.inf
    return own - special.logsumexp(others, axis=1)


def attack_scores(statistics: np.ndarray, members: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the scores of the "online", "offline" and "loss_threshold" attacks.

    `statistics` has each model's `confidence` in each example, and `members` whether it trained on
    it.
    """
    inside = _fit_without_target(statistics, members)
    outside = _fit_without_target(statistics, ~members)
    return {
        "online": stats.norm.logpdf(statistics, *inside) - stats.norm.logpdf(statistics, *outside),
        "offline": (statistics - outside[0]) / outside[1],
        "loss_threshold": statistics,
    }


def _fit_without_target(values: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits Gaussians for each target, from the other models on one side of each example.

    It returns each example's median, and one standard deviation for all examples.
    """
    order = np.argsort(np.where(side, values, np.inf), axis=0)
    ordered, ranks = np.take_along_axis(values, order, 0), np.argsort(order, axis=0)
    counts = side.sum(0) - side

    def among_others(rank: np.ndarray) -> np.ndarray:
        rank = np.maximum(rank, 0)
        return np.take_along_axis(ordered, rank + (side & (rank >= ranks)), 0)

    known = counts > 0
    medians = np.where(known, among_others((counts - 1) // 2) + among_others(counts // 2), 0) / 2
    typical = medians.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)
    medians = np.where(known, medians, typical)

    own = np.where(side, values, 0)
    sums, squares = own.sum(0) - own, (own**2).sum(0) - own**2
    total = np.maximum(counts.sum(1), 1)
    mean = (sums - counts * medians).sum(1) / total
    square = (squares - 2 * medians * sums + counts * medians**2).sum(1) / total
    return medians, np.sqrt(np.maximum(square - mean**2, 1e-30))[:, None]


def shadow_models_needed(rate: float, non_members_each: int) -> int:
    """Returns the fewest shadow models with which a false-positive rate means ten such errors."""
    return math.ceil(_FEWEST_FALSE_POSITIVES / (rate * non_members_each)) - 1


def summary(scores: np.ndarray, members: np.ndarray) -> dict[str, Any]:
    """Returns the "auc", "advantage", "tpr_at_fpr" and "roc" of the scores of all targets.

    Members are the positives. A false-positive rate for which there are too few models has no TPR.
    """
    fpr, tpr, _ = roc_curve(members.ravel(), scores.ravel(), drop_intermediate=False)
    models, examples = members.shape

    def last_within(rates: Any) -> np.ndarray:
        return np.searchsorted(fpr, rates, side="right") - 1

    shown = np.union1d([0], last_within(_ROC_RATES))
    return {
        "auc": auc(fpr, tpr),
        "advantage": np.max(tpr - fpr),
        "tpr_at_fpr": {
            str(rate): tpr[last_within(rate)]
            if models > shadow_models_needed(rate, examples // 2)
            else None
            for rate in RATES
        },
        "roc": {"fpr": fpr[shown], "tpr": tpr[shown]},
    }
