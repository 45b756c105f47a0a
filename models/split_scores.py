"""Scores of a whole split, in memory that grows with its examples plus its classes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from filmfed.models import metrics
from filmfed.runs.noised_scores import RecordScores

_LOGITS_AT_ONCE = 2**24
# In blocks, average precision takes two passes. FLAIR's fine labels stay below this.
_MOST_MULTI_LABEL_LOGITS = 2**27


def examples_at_once(classes: int) -> int:
    """Returns the most examples whose logits, or rows of labels, should be held together."""
    return max(1, _LOGITS_AT_ONCE // classes)


def example_blocks(count: int, classes: int) -> Iterator[slice]:
    """Yields slices that cut `count` examples into blocks of `examples_at_once`."""
    size = examples_at_once(classes)
    return (slice(start, start + size) for start in range(0, count, size))


class SplitScores:
    """Scores one model on one split, a block of examples at a time.

    Args:
      predict: From the positions of some examples to their logits, [positions, classes].
      labels: [examples], or [examples, classes] of zeros and ones.
      classes: The number of logits of an example.
    """

    def __init__(
        self, predict: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, classes: int
    ) -> None:
        self._predict, self._labels, self._classes = predict, labels, classes
        self._positions = np.arange(len(labels))
        most = _LOGITS_AT_ONCE if labels.ndim == 1 else _MOST_MULTI_LABEL_LOGITS
        self._fits = len(labels) * classes <= most

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """All the logits, [examples, classes]. The scores of a large split do without them."""
        return self._predict(self._positions)

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the logits and the labels of each block of examples, in order."""
        if self._fits:
            yield self.logits, self._labels[:]
            return
        for block in example_blocks(len(self._labels), self._classes):
            yield self._predict(self._positions[block]), self._labels[block]

    def pooled(self) -> dict[str, Any]:
        """Returns what `metrics.score` would of all the logits."""
        if self._fits:
            return metrics.score(self.logits, self._labels)
        if self._labels.ndim == 1:
            return self._predictions.scores(self._classes)
        return self._multi_label()

    def of_user(self, positions: np.ndarray) -> float:
        """Returns the accuracy or the F1 score of these examples, or NaN with nothing to score."""
        right, possible = self._tallies[:, positions].sum(1)
        return float(right / possible) if possible else math.nan

    def by_record(self, owners: np.ndarray | None = None) -> RecordScores:
        """Returns the accuracy or the F1 score of each example, or of each of their `owners`."""
        right, possible = self._tallies
        if owners is not None:
            numbers = np.unique(owners, return_inverse=True)[1]
            right, possible = np.bincount(numbers, right), np.bincount(numbers, possible)
        values = right / np.where(possible > 0, possible, np.nan)
        return RecordScores("accuracy" if self._labels.ndim == 1 else "f1", values)

    @functools.cached_property
    def _predictions(self) -> metrics.Predictions:
        parts = itertools.starmap(metrics.Predictions.of, self.blocks())
        return metrics.Predictions(*map(np.concatenate, zip(*parts, strict=True)))

    @functools.cached_property
    def _tallies(self) -> np.ndarray:
        if self._labels.ndim == 1:  # This saves a pass over the split.
            is_right = self._predictions.predicted == self._labels
            return np.stack([is_right, np.ones(len(is_right))])
        return np.hstack(list(itertools.starmap(metrics.tallies, self.blocks())))

    def _multi_label(self) -> dict[str, Any]:
        counts = np.zeros((3, self._classes), np.int64)
        loss, gaps, positives, columns = 0.0, [], [], []
        for logits, rows in self.blocks():
            labels, predicted = rows.astype(bool), logits > 0
            counts += np.array([(predicted & labels).sum(0), predicted.sum(0), labels.sum(0)])
            positives.append(logits[labels])
            loss += np.logaddexp(0, logits).sum(dtype=float) - positives[-1].sum(dtype=float)
            confidence, is_right = special.expit(np.abs(logits)), predicted == labels
            gaps.append(metrics.calibration_gaps(confidence.ravel(), is_right.ravel()))
            columns.append(labels.nonzero()[1])
        size = len(self._labels) * self._classes
        by_bin = map(sum, itertools.zip_longest(*gaps, fillvalue=0.0))
        per_class_ap, micro_ap = self._average_precisions(*map(np.hstack, (positives, columns)))
        return metrics.precision_and_recall(*counts) | {
            "macro_ap": float(np.mean(per_class_ap)),
            "micro_ap": micro_ap,
            "per_class_ap": per_class_ap,
            "calibration_error": float(sum(map(abs, by_bin)) / size),
            "loss": float(loss / size),
        }

    def _average_precisions(
        self, positives: np.ndarray, columns: np.ndarray
    ) -> tuple[list[float], float]:
        """Counts, in a second pass, the logits that reach each true label's logit."""
        ends = np.cumsum(np.bincount(columns, minlength=self._classes))[:-1]
        by_class = np.split(positives[np.lexsort((positives, columns))], ends)
        pooled = np.sort(positives)
        class_ranks = [np.zeros(len(each), np.int64) for each in by_class]
        pooled_ranks = np.zeros(len(pooled), np.int64)
        for logits, _ in self.blocks():
            ordered = np.sort(np.ascontiguousarray(logits.T))
            for column, own, ranks in zip(ordered, by_class, class_ranks, strict=True):
                ranks += _reaching(column, own)
            pooled_ranks += _reaching(np.sort(logits, axis=None), pooled)
        return list(map(_mean_precision, by_class, class_ranks)), _mean_precision(
            pooled, pooled_ranks
        )


def _reaching(ordered: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(ordered) - ordered.searchsorted(thresholds)


def _mean_precision(positives: np.ndarray, ranks: np.ndarray) -> float:
    true_positives = _reaching(positives, positives)
    # If the second pass rounds otherwise, as a GPU may, a logit can fall short of itself.
    return float(np.mean(true_positives / np.maximum(ranks, true_positives))) if len(ranks) else 0.0
