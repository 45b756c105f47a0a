"""Scores of predictions, as fractions."""

from typing import Any

import numpy as np
from scipy import special


def score(logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    if labels.ndim == 2:
        return _multi_label(logits, labels.astype(bool))
    correct = special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return {"accuracy": float(np.mean(logits.argmax(1) == labels)), "loss": -float(correct.mean())}


def headline(scores: dict[str, Any]) -> tuple[str, float]:
    """The one figure by which runs are compared."""
    name = "accuracy" if "accuracy" in scores else "macro_ap"
    return name, scores[name]


def _multi_label(logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """FLAIR's eight metrics: threshold 0.5, and 0/0 = 0. Macro is by class, micro pooled."""
    predicted = logits > 0
    hits, claims, truths = (predicted & labels).sum(0), predicted.sum(0), labels.sum(0)
    per_class_ap = [average_precision(*column) for column in zip(logits.T, labels.T, strict=True)]
    pairs = {
        "macro": (_ratio(hits, claims).mean(), _ratio(hits, truths).mean()),
        "micro": (_ratio(hits.sum(), claims.sum()), _ratio(hits.sum(), truths.sum())),
    }
    scores: dict[str, Any] = {}
    for kind, (precision, recall) in pairs.items():
        scores[f"{kind}_precision"], scores[f"{kind}_recall"] = float(precision), float(recall)
        scores[f"{kind}_f1"] = float(_ratio(2 * precision * recall, precision + recall))
    loss = np.logaddexp(0, logits).sum(dtype=np.float64) - logits[labels].sum(dtype=np.float64)
    return scores | {
        "macro_ap": float(np.mean(per_class_ap)),
        "micro_ap": average_precision(logits.ravel(), labels.ravel()),
        "per_class_ap": per_class_ap,
        "loss": float(loss / labels.size),
    }


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Exact. scikit-learn's needs several gigabytes for FLAIR's 72 million fine scores."""
    positives = np.sort(scores[labels])
    if not len(positives):
        return 0.0
    hits = len(positives) - np.searchsorted(positives, positives)
    claims = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float(np.mean(hits / claims))


def _ratio(numerator: Any, denominator: Any) -> np.ndarray:
    return np.asarray(numerator / np.where(denominator > 0, denominator, 1))
