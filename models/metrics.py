"""Scores of predictions, as fractions."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

_CALIBRATION_BINS = 15
_MOST_CLASSES_IN_A_MATRIX = 200


class Predictions(NamedTuple):
    """What single-label metrics need to know of each example. Every field is [examples]."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, labels: np.ndarray) -> Self:
        """Returns the predictions of logits [examples, classes], with labels [examples]."""
        log_probabilities = special.log_softmax(logits, axis=1)
        losses = -log_probabilities[np.arange(len(labels)), labels]
        return cls(labels, logits.argmax(1), np.exp(log_probabilities.max(1)), losses)

    def scores(self, classes: int) -> dict[str, Any]:
        """Returns the accuracies, loss, calibration error and, for few classes, confusion matrix.

        Row i of that matrix counts the predictions for the examples of class i.
        """
        is_right = self.predicted == self.labels
        counts = np.bincount(self.labels, minlength=classes)
        hits = np.bincount(self.labels, is_right, minlength=classes)
        scores = {
            "accuracy": float(is_right.mean()),
            "loss": float(self.losses.mean(dtype=np.float64)),
            "calibration_error": calibration_error(self.confidence, is_right),
            "per_class_accuracy": [
                float(hit / count) if count else None
                for hit, count in zip(hits, counts, strict=True)
            ],
        }
        if classes <= _MOST_CLASSES_IN_A_MATRIX:
            cells = self.labels.astype(np.int64) * classes + self.predicted
            matrix = np.bincount(cells, minlength=classes**2).reshape(classes, classes)
            scores["confusion"] = matrix.tolist()
        return scores


def score(logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Returns metrics by name, for logits [examples, classes].

    `labels` is [examples], or [examples, classes] for multi-label data.
    """
    if labels.ndim == 2:
        return _multi_label(logits, labels.astype(bool))
    return Predictions.of(logits, labels).scores(logits.shape[1])


def tallies(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each example's numerator and denominator of accuracy or F1, as [2, examples]."""
    if labels.ndim == 1:
        return np.stack([logits.argmax(1) == labels, np.ones(len(labels))])
    predicted, true = logits > 0, labels > 0
    return np.stack([2 * (predicted & true).sum(1), predicted.sum(1) + true.sum(1)])


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the expected calibration error over 15 equal bins (Guo et al., 2017).

    The arguments give each prediction's confidence, and whether it is right.
    """
    return float(np.abs(calibration_gaps(confidence, is_right)).sum() / len(confidence))


def calibration_gaps(confidence: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Returns the sum of confidence less accuracy in each bin, up to the last that is used."""
    if not np.isfinite(confidence).all():
        return np.array([math.nan])
    bins = np.ceil(confidence * _CALIBRATION_BINS).astype(np.int8).clip(1, _CALIBRATION_BINS)
    return np.bincount(bins, confidence - is_right)


def headline(scores: dict[str, Any]) -> tuple[str, float]:
    """Returns the name and the value of the metric by which runs are compared."""
    name = next(name for name in ("accuracy", "macro_ap", "f1") if name in scores)
    return name, scores[name]


def precision_and_recall(
    true_positives: np.ndarray, predicted: np.ndarray, true: np.ndarray
) -> dict[str, Any]:
    """Returns macro and micro precision, recall and F1, from three counts of shape [classes]."""
    pairs = {
        "macro": [_ratio(true_positives, counts).mean() for counts in (predicted, true)],
        "micro": [_ratio(true_positives.sum(), counts.sum()) for counts in (predicted, true)],
    }
    scores = {}
    for kind, (precision, recall) in pairs.items():
        scores[f"{kind}_precision"], scores[f"{kind}_recall"] = float(precision), float(recall)
        scores[f"{kind}_f1"] = float(_ratio(2 * precision * recall, precision + recall))
    return scores


def _multi_label(logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Returns FLAIR's metrics: threshold 0.5, and 0/0 = 0. Macro is by class, micro pooled."""
    predicted = logits > 0
    scores = precision_and_recall((predicted & labels).sum(0), predicted.sum(0), labels.sum(0))
    per_class_ap = [average_precision(*column) for column in zip(logits.T, labels.T, strict=True)]
    loss = np.logaddexp(0, logits).sum(dtype=np.float64) - logits[labels].sum(dtype=np.float64)
    return scores | {
        "macro_ap": float(np.mean(per_class_ap)),
        "micro_ap": average_precision(logits.ravel(), labels.ravel()),
        "per_class_ap": per_class_ap,
        "calibration_error": calibration_error(
            special.expit(np.abs(logits)).ravel(), (predicted == labels).ravel()
        ),
        "loss": float(loss / labels.size),
    }


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the exact average precision of scores [n] against boolean labels [n].

    scikit-learn's would need several gigabytes for the 72 million scores of FLAIR's fine labels.
    """
    positives = np.sort(scores[labels])
    if not len(positives):
        return 0.0
    true_positives = len(positives) - np.searchsorted(positives, positives)
    predicted_positives = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float(np.mean(true_positives / predicted_positives))


def _ratio(numerator: Any, denominator: Any) -> np.ndarray:
    return np.asarray(numerator / np.where(denominator > 0, denominator, 1))
