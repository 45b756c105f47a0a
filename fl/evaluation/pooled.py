"""Scores over all examples of a split, whoever holds them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from filmfed.fl.held_out import HeldOut, Metric


@dataclasses.dataclass(frozen=True)
class Pooled:
    """The evaluator of filmfed's standard scores and of the user's own `metrics`."""

    metrics: Mapping[str, Metric]

    def __call__(self, held_out: HeldOut) -> dict[str, Any]:
        own = {
            name: float(metric(held_out.labels, held_out.logits))
            for name, metric in self.metrics.items()
        }
        return held_out.scores.pooled() | own
