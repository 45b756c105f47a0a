"""`train`: one centralized run under example-level privacy."""

from collections.abc import Callable
from typing import Any

from filmfed.centralized.closed_form import LeastSquares, Prototypes
from filmfed.centralized.config import TrainConfig
from filmfed.centralized.descent import Descent
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.running import run_method
from filmfed.imagesets.dataset import Dataset

METHODS: dict[str, Callable[[Job], Learner]] = {
    "dp_sgd": Descent,
    "prototypes": Prototypes,
    "least_squares": LeastSquares,
}


def train(config: TrainConfig, dataset: Dataset | None = None) -> dict[str, Any]:
    """Trains one model, and returns what it wrote to `result.json`."""
    return run_method(config, "train", dataset, METHODS[config.method])
