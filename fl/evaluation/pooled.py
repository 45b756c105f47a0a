"""Scores over all examples of a split, whoever holds them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from filmfed.fl.held_out import HeldOut, Metric
from filmfed.models.metrics import score


@dataclasses.dataclass(frozen=True)
class Pooled:
    """The evaluator of filmfed's standard scores and of the user's own `metrics`."""

    metrics: Mapping[str, Metric]

    def __call__(self, held_out: HeldOut) -> dict[str, Any]:
        labels, logits = held_out.labels, held_out.logits
        own = {name: float(metric(labels, logits)) for name, metric in self.metrics.items()}
        return score(logits, labels) | own
