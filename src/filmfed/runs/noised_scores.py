"""Scores on records that were held out of private data, with noise, so that they may be shared.

No record both trains and is scored. So a score adds nothing to ε, as long as its noise protects
the held-out records as well as the run protects the others.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.files import digest, read_json, to_json, write_atomically
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import load_arrays
from filmfed.runs.stored import WEIGHTS

_FILE = "noised_scores.json"


@dataclasses.dataclass(frozen=True)
class RecordScores:
    """How a model fares on each held-out user or example.

    Attributes:
      name: "accuracy" or "f1".
      values: [records], from 0 to 1. NaN where a record has nothing to score.
    """

    name: str
    values: np.ndarray


def noised_mean(scores: RecordScores, noise_multiplier: float, secret: Secret) -> dict[str, float]:
    """Returns the mean under its name, and its standard error from the noise.

    A record adds (score, 1 - score), whose norm is at most 1, to two noised sums. Their ratio
    needs no count of the records, which is private.
    """
    values = scores.values[~np.isnan(scores.values)].clip(0, 1)
    sums = np.array([values.sum(), (1 - values).sum()])
    right, wrong = sums + noise_multiplier * secret.normal("score", size=2)
    count = max(right + wrong, noise_multiplier)
    mean = float(np.clip(right / count, 0, 1))
    error = noise_multiplier * math.hypot(mean, 1 - mean) / count
    # Rounding hides the gaps between floating-point values of the noise.
    return {scores.name: round(mean, 4), "standard_error": round(float(error), 4)}


def noised_scores(
    folder: Path, score: Callable[[], Mapping[str, RecordScores]], precision: float, secret: Secret
) -> dict[str, Any]:
    """Returns the noised scores of the folder's model. They are drawn once, and then stored.

    Args:
      folder: A run's, with its weights.
      score: Scores the model on each held-out split.
      precision: The sum of 1/z² that the run's ε covers. The scores of an extended run get what
        those of its earlier models have left.
      secret: For the noise.
    """
    weights, path = load_arrays(folder / WEIGHTS)[0], folder / _FILE
    model = digest(*(weights[name] for name in sorted(weights)))
    earlier: Any = read_json(path) if path.exists() else {"model": None, "precision": 0}
    if earlier["model"] == model:
        return earlier["scores"]
    if (left := precision - earlier["precision"]) <= 0:
        return {}
    scores = {
        split: noised_mean(each, left**-0.5, secret.branch(split, model, repr(left)))
        for split, each in score().items()
    }
    write_atomically(path, to_json({"model": model, "precision": precision, "scores": scores}))
    return scores
