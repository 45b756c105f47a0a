"""Small data, and settings that train on it in a moment."""

import numpy as np

from filmfed.centralized import TrainConfig
from filmfed.centralized.learner import Job
from filmfed.centralized.methods.descent import Descent
from filmfed.imagesets import from_arrays
from filmfed.runs.checkpoints import load_arrays
from tests.specs import spec_of, task_of

QUICK = {"adaptation": "head", "accountant": "rdp", "noise_seed": 0, "epochs": 3}
TINY_MODEL = {"random_weights": True, "width": 4, "image_size": 16, "feature_block": 1}


def blobs(count=60, width=8, classes=3, shift=0.0):
    """Feature vectors around one centre a class."""
    rng = np.random.default_rng(0)
    centres, arrays = 3 * rng.standard_normal((classes, width)) + shift, {}
    for split in ("train", "val", "test"):
        labels = np.arange(count) % classes
        features = centres[labels] + rng.standard_normal((count, width))
        arrays |= {f"x_{split}": features.astype(np.float32), f"y_{split}": labels}
    return from_arrays(arrays | {"class_names": np.arange(classes)})


def pictures(count=6):
    images = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
    return from_arrays(
        {"x_train": images, "y_train": np.arange(count) % 3, "class_names": np.arange(3)}
    )


def config_of(folder=None, kind=TrainConfig, **settings):
    return kind(**QUICK | {"output_dir": folder} | settings)


def job_of(dataset, **settings):
    config = config_of(**settings)
    return Job.of(spec_of(config), task_of(config, dataset), dataset.train)


def descent_of(dataset, **settings):
    return Descent(job_of(dataset, **settings))


def stored_weights(folder):
    return load_arrays(folder / "weights.safetensors")[0]


def flat(tensors):
    return np.concatenate([np.ravel(tensors[name]) for name in sorted(tensors)])


def interrupt(monkeypatch, owner, method, at_call):
    """Makes one call of a method die, as a killed process would."""
    original, calls = getattr(owner, method), iter(range(1, 10**9))

    def dying(*args, **kwargs):
        if next(calls) == at_call:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, dying)
