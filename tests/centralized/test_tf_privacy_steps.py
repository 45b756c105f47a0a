"""`--engine=tf_privacy` takes the steps of the batched engine, and shares its run folder."""

import numpy as np
import pytest

from filmfed import InputError, centralized
from filmfed.centralized import ProbeConfig
from filmfed.centralized.methods.descent import Descent
from filmfed.imagesets import from_arrays
from filmfed.runs.stored import CONFIG
from tests.centralized.small import (
    TINY_MODEL,
    blobs,
    config_of,
    descent_of,
    flat,
    interrupt,
    pictures,
    stored_weights,
)

ENGINES = ("batched", "tf_privacy")
NOISED = {"noise_multiplier": 0.5, "batch_size": 3, "physical_batch_size": 2}


def gap(weights, expected, start=0):
    """The distance between two results, as a share of how far training moved the weights."""
    return np.linalg.norm(flat(weights) - flat(expected)) / np.linalg.norm(flat(expected) - start)


def steps_of_both(data, **settings):
    """Each engine's rows, and the gap between their weights."""
    batched, plain = (descent_of(data, engine=engine, **settings) for engine in ENGINES)
    rows = [[learner.step(index) for index in range(learner.steps)] for learner in (batched, plain)]
    start = flat(batched.classifier.initial_weights())
    return rows, gap(plain.weights(), batched.weights(), start)


@pytest.mark.parametrize(
    ("adaptation", "optimizer"),
    [("head", "adam"), ("head", "sgd"), ("film", "adam"), ("all", "sgd")],
)
def test_both_engines_give_the_same_weights(adaptation, optimizer):
    settings = TINY_MODEL | NOISED | {"augment": adaptation == "film", "learning_rate": 0.02}
    _, found = steps_of_both(pictures(), **settings, adaptation=adaptation, optimizer=optimizer)
    assert found < 1e-4


def test_empty_batches_and_gradients_that_are_not_finite_count_as_in_the_batched_engine():
    features = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    features[0] = 3e38
    data = from_arrays({"x_train": features, "y_train": np.arange(4) % 2})
    (batched, plain), found = steps_of_both(
        data, noise_multiplier=1, batch_size=1, epochs=8, learning_rate=1.0
    )
    assert found < 1e-4
    assert any(not row["examples"] for row in plain) and any(row["non_finite"] for row in plain)
    for ours, theirs in zip(plain, batched, strict=True):
        loss = theirs["train_loss"]
        assert ours == theirs | {"train_loss": loss and pytest.approx(loss, rel=1e-3, abs=1e-4)}


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (centralized.train, {"epsilon": np.inf, "optimizer": "sgd", "momentum": 0}),
        (centralized.train, {"epsilon": 4, "mechanism": "banded", "bands": 2}),
        (centralized.train, {"epsilon": 4, "audit": True, "canaries": 4, "guesses": 2}),
        (
            centralized.probe,
            {"kind": ProbeConfig, "epsilon": 4, "head": "mlp", "private_normalization": True},
        ),
    ],
    ids=["no privacy", "banded", "audit", "probe"],
)
def test_a_run_has_the_same_model_and_guarantee(command, settings, tmp_path):
    batched, plain = (
        command(config_of(tmp_path / engine, engine=engine, batch_size=20, **settings), blobs())
        for engine in ENGINES
    )
    assert (batched["engine"], plain["engine"]) == ENGINES
    assert plain["privacy"] == batched["privacy"]
    assert gap(*(stored_weights(tmp_path / engine) for engine in ENGINES)) < 1e-4


@pytest.mark.parametrize(
    ("optimizer", "engines"), [("adam", ["tf_privacy", "tf_privacy", "batched"]), ("sgd", ENGINES)]
)
def test_a_run_resumes_under_either_engine(optimizer, engines, tmp_path, monkeypatch):
    def train(name, engine):
        settings = {"epsilon": 4, "batch_size": 20, "seconds_per_checkpoint": 0}
        config = config_of(tmp_path / name, engine=engine, optimizer=optimizer, **settings)
        return centralized.train(config, blobs())

    whole = train("whole", "batched")
    for engine in engines[:-1]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt(patch, Descent, "advance", at_call=4)
            train("resumed", engine)
    left = whole["steps"] - 3 * len(engines[:-1])
    interrupt(monkeypatch, Descent, "advance", at_call=left + 1)  # It must not start again.
    assert train("resumed", engines[-1])["privacy"] == whole["privacy"]
    assert gap(stored_weights(tmp_path / "resumed"), stored_weights(tmp_path / "whole")) < 1e-4


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "closed_form"},
        {"kind": ProbeConfig, "method": "dp_sgld"},
        {"kind": ProbeConfig, "method": "dp_dfa"},
        {"adaptation": "film", "mixed_precision": True},
    ],
)
def test_what_it_cannot_do_is_refused_before_the_run_begins(settings, tmp_path):
    command = centralized.probe if "kind" in settings else centralized.train
    config = config_of(
        tmp_path, engine="tf_privacy", epsilon=4, benchmark=True, **TINY_MODEL, **settings
    )
    with pytest.raises(InputError, match="Use --engine=batched"):
        command(config, pictures())
    assert not (tmp_path / CONFIG).exists()
