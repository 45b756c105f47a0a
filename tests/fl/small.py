"""Tiny federated data and models, and ways to look inside a run."""

import csv
import math

import numpy as np

from filmfed import fl
from filmfed.imagesets import from_arrays
from filmfed.runs.checkpoints import load_arrays

TINY_RESNET = {"random_weights": True, "width": 4, "image_size": 16, "feature_block": 2}
CLASSES = 3


def vector_arrays(sizes=(5, 1, 9, 3, 2, 7, 4, 6), width=6, seed=0):
    """Three well-separated classes, with clients of the given sizes."""
    rng = np.random.default_rng(seed)
    centres = 2 * np.eye(CLASSES, width) + 1

    def draw(count):
        labels = np.arange(count) % CLASSES
        return (centres[labels] + 0.3 * rng.standard_normal((count, width))).astype("f4"), labels

    arrays = {"client_train": np.repeat([f"c{index:04}" for index in range(len(sizes))], sizes)}
    arrays["class_names"] = np.arange(CLASSES)
    for split, count in (("train", sum(sizes)), ("val", 30), ("test", 30)):
        arrays[f"x_{split}"], arrays[f"y_{split}"] = draw(count)
    return arrays


def vectors(*arguments, **options):
    return from_arrays(vector_arrays(*arguments, **options))


def image_arrays(sizes=(5, 1, 9, 3)):
    """Each class has its own colour."""
    arrays = vector_arrays(sizes, width=3)
    rng = np.random.default_rng(1)
    for split in ("train", "val", "test"):
        colours = 60 * arrays[f"x_{split}"][:, None, None]
        pixels = colours + rng.integers(40, size=(len(colours), 16, 16, 3))
        arrays[f"x_{split}"] = pixels.clip(0, 255).astype("u1")
    return arrays


def config(folder, kind=fl.FederatedConfig, **settings):
    defaults = {
        "adaptation": "head",
        "total_rounds": 3,
        "clients_per_round": 4,
        "client_batch_size": 4,
        "client_epochs_per_round": 2,
        "noise_seed": 1,
        "rounds_per_eval": 0,
        "output_dir": str(folder),
    }
    budget = {} if "noise_multiplier" in settings else {"epsilon": math.inf}
    return kind(**(defaults | budget | settings))


def weights_of(folder):
    return load_arrays(folder / "weights.safetensors")[0]


def rows_of(folder):
    with open(folder / "metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


def assert_same(actual, expected, tolerance=0.0):
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 0, tolerance, err_msg=name)
