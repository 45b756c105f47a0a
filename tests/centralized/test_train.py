import csv
import dataclasses
import json
import re

import numpy as np
import pytest

from filmfed import InputError
from filmfed.centralized import train
from filmfed.centralized.methods.descent import Descent
from filmfed.imagesets import from_arrays
from filmfed.models.saving.trained import load_trained
from filmfed.privacy import BudgetConfig, compute_budget
from tests.centralized.small import (
    TINY_MODEL,
    blobs,
    config_of,
    flat,
    interrupt,
    pictures,
    stored_weights,
)


def metrics(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


def test_a_few_shot_run_learns_and_states_what_ran(tmp_path):
    config = config_of(
        tmp_path,
        epsilon=4,
        examples_per_class=10,
        batch_size=6,
        inverse_size_delta=True,
        benchmark=True,
        learning_rate=0.05,
        epochs_per_eval=1,
    )
    result = train(config, blobs())
    privacy, rows = result["privacy"], metrics(tmp_path)
    budget = BudgetConfig(
        noise_multiplier=privacy["noise_multiplier"],
        sampling_rate=0.2,
        steps=15,
        delta=1 / 30,
        accountant="rdp",
    )
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert result["test"]["accuracy"] > 0.9
    assert 3.96 < privacy["epsilon"] == compute_budget(budget).epsilon <= 4
    assert float(rows[-1]["epsilon"]) == privacy["epsilon"]
    assert [row["step"] for row in rows if row["validation_accuracy"]] == ["5", "10", "15"]


@pytest.mark.parametrize("adaptation, epsilon", [("film", 8), ("all", np.inf)])
def test_a_run_on_images_changes_the_backbone_that_it_saves(tmp_path, adaptation, epsilon):
    settings = {"adaptation": adaptation, "epsilon": epsilon, "learning_rate": 0.1, "augment": True}
    result = train(config_of(tmp_path, **TINY_MODEL, **settings), pictures())
    model = load_trained(tmp_path)
    start = model.classifier.initial_weights()
    assert (result["privacy"] is None) == (epsilon == np.inf)
    assert all((model.weights[name] != start[name]).any() for name in start)


def test_multi_label_data_trains(tmp_path):
    x = np.random.default_rng(0).standard_normal((80, 4), np.float32)
    data = from_arrays({"x_train": x, "y_train": (x > 0).astype(np.uint8)})
    result = train(config_of(tmp_path, epsilon=np.inf, epochs=40, learning_rate=0.1), data)
    assert result["train"]["macro_ap"] > 0.9


def test_a_search_that_the_method_cannot_use_is_named(tmp_path, caplog):
    result = train(config_of(tmp_path, epsilon=1, method="prototypes", tune_trials=2), blobs())
    assert "tuning" not in result and not result["privacy"]["tuning_charged"]
    assert re.search("makes no use of .*--tune_trials", caplog.text)


def test_a_killed_run_resumes_bit_for_bit(tmp_path, monkeypatch):
    settings = {
        "noise_multiplier": 2,
        "batch_size": 10,
        "epochs": 1,
        "centring_share": 0.2,
        "seconds_per_checkpoint": 0,
    }
    unbroken = train(config_of(tmp_path / "a", **settings), blobs(shift=9))
    interrupt(monkeypatch, Descent, "advance", at_call=4)
    with pytest.raises(KeyboardInterrupt):
        train(config_of(tmp_path / "b", **settings), blobs(shift=9))
    resumed = train(config_of(tmp_path / "b", **settings), blobs(shift=9))
    assert resumed["privacy"] == unbroken["privacy"]
    assert [row["step"] for row in metrics(tmp_path / "b")] == list("123456")
    np.testing.assert_array_equal(*(flat(stored_weights(tmp_path / name)) for name in "ab"))


def test_a_finished_run_is_not_drawn_again_and_an_extended_one_costs_more(tmp_path):
    settings = {"epsilon": 2, "noise_seed": None}
    first = train(config_of(tmp_path, **settings), blobs())
    assert train(config_of(tmp_path, **settings), blobs()) == first
    longer = train(config_of(tmp_path, **settings | {"epsilon": 3}, epochs=6), blobs())["privacy"]
    assert longer["noise_multiplier"] == first["privacy"]["noise_multiplier"]
    assert longer["steps"] == 6 and longer["epsilon"] > 2.5


@pytest.mark.parametrize("method", ["dp_sgd", "prototypes"])
def test_what_was_written_out_and_lost_stays_charged(tmp_path, method):
    config = config_of(tmp_path, epsilon=2, method=method, centring_share=0.2)
    first = train(config, blobs())["privacy"]
    for path in [tmp_path / "result.json", *(tmp_path / "checkpoints").iterdir()]:
        path.unlink()
    with pytest.raises(InputError, match="past --epsilon=2, since some of its noise must be drawn"):
        train(config, blobs())
    again = train(dataclasses.replace(config, epsilon=3), blobs())["privacy"]
    assert again["steps"] == 2 * first["steps"] and again["epsilon"] > 2.5
    assert again["one_off_noise_multipliers"] == 2 * first["one_off_noise_multipliers"]


@pytest.mark.parametrize(
    "settings, classes, message",
    [
        ({"examples_per_class": 21}, 3, "has 20 training examples"),
        ({}, 1, "one class"),
        ({"batch_size": 61}, 3, "more than the 60"),
        ({"epsilon": None}, 3, "Give --epsilon"),
        ({"epsilon": np.inf, "audit": True}, 3, "this run has none"),
        ({"epsilon": np.inf, "charge_tuning": True, "tune_trials": 2}, 3, "needs a private run"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, settings, classes, message):
    with pytest.raises(InputError, match=message):
        train(config_of(tmp_path / "run", **{"epsilon": 1} | settings), blobs(classes=classes))
    assert not (tmp_path / "run").exists()
