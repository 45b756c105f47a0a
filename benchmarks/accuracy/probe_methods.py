"""DP-SGD, DP-SGLD, DP-DFA and PATE side by side, on self-supervised and supervised features.

python -m benchmarks.accuracy.probe_methods cifar10.npz eurosat.npz

Settings are `probe`'s defaults, but for PATE's number of answers. Half of each test split is the
student's public set, and every method is scored on the other half.
"""

import argparse
import itertools
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.runs import mean_and_deviation
from filmfed.centralized import ProbeConfig, probe
from filmfed.console import log
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.few_shot import hold_out
from filmfed.imagesets.readers.arrays import from_arrays, read_arrays
from filmfed.models.adaptations.head import Head
from filmfed.models.catalog import BackboneSettings
from filmfed.spec.run import Execution, ModelSpec
from filmfed.training.task import Task

METHODS = ("dp_sgd", "dp_sgld", "dp_dfa", "pate")
EPSILONS = (1, 2)
ANSWERS_PER_EPSILON = 50


def as_features(path: Path, backbone: BackboneSettings, public_file: Path) -> Dataset:
    """Returns a data set as features. Half of its test split goes to `public_file` instead."""
    images = read_arrays(path)
    assert images.test
    task = Task(ModelSpec(backbone=backbone, adaptation=Head()), images, Execution())
    scored, public = hold_out(images.test, 0.5, seed=0)

    def features(split: Split) -> np.ndarray:
        return task.features(split).read(np.arange(len(split)))

    np.save(public_file, features(public))
    return from_arrays(
        {
            "x_train": features(images.train),
            "y_train": images.train.labels,
            "x_test": features(scored),
            "y_test": scored.labels,
        }
    )


def accuracy(dataset: Dataset, method: str, epsilon: int, seed: int, public_file: Path) -> float:
    """Returns the test accuracy of one probe."""
    pate: dict[str, Any] = {
        "public_data_path": public_file,
        "vote_threshold": 0,
        "max_answers": ANSWERS_PER_EPSILON * epsilon,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = ProbeConfig(
            output_dir=folder,
            benchmark=True,
            method=method,
            epsilon=epsilon,
            seed=seed,
            epochs_per_eval=0,
            **(pate if method == "pate" else {}),
        )
        return probe(config, dataset)["test"]["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model_types", nargs="+", default=["dinov2_small", "resnet18"])
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    log.setLevel(logging.ERROR)

    print("| Features | Data | ε |", *(f"{method} |" for method in METHODS))
    print("| --- " * (len(METHODS) + 3) + "|")
    with tempfile.TemporaryDirectory() as folder:
        public_file = Path(folder) / "public.npy"
        for model_type, path in itertools.product(options.model_types, options.data):
            backbone = BackboneSettings(model_type=model_type, image_size=options.image_size)
            dataset = as_features(path, backbone, public_file)
            for epsilon in EPSILONS:
                cells = []
                for method in METHODS:
                    seeds = range(options.seeds)
                    scores = [accuracy(dataset, method, epsilon, s, public_file) for s in seeds]
                    cells.append(f"{mean_and_deviation(scores)} |")
                print(f"| {model_type} | {path.stem} | {epsilon} |", *cells, flush=True)


if __name__ == "__main__":
    main()
