"""What --algorithm=auto chooses, and what it leaves to the user."""

import dataclasses
import functools
import json
import logging
import math
import pickle

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.fl.parts import Parts
from filmfed.flags import launcher
from filmfed.imagesets import from_arrays
from filmfed.reports.runs import read_runs
from filmfed.spec.auto import federated as auto
from filmfed.spec.auto.choice import settled
from filmfed.training.opening import default_folder
from tests.fl import small
from tests.specs import request_of, spec_of

CROWD = [3] * 60


def config_of(folder=None, **settings):
    shared = {"algorithm": "auto", "epsilon": 8, "noise_seed": 1, "output_dir": folder}
    return fl.FederatedConfig(**shared | settings)


def chosen(dataset=None, parts=None, **settings):
    dataset, parts = dataset or small.vectors(CROWD), parts or Parts()
    choose = functools.partial(auto.choose, dataset=dataset, model=parts.model, mechanism=None)
    return settled(parts.request("fl-train", config_of(**settings)), dataset, {}, choose).in_effect


def without_test_split(sizes=CROWD):
    return from_arrays({k: v for k, v in small.vector_arrays(sizes).items() if "train" in k})


def test_it_says_what_it_chose_scores_held_out_users_and_keeps_its_choice(
    tmp_path, caplog, monkeypatch
):
    with caplog.at_level(logging.INFO, "filmfed"):
        result = fl.train(config_of(tmp_path), without_test_split())
    assert "--algorithm=closed_form: all " in caplog.text
    assert "--test_fraction=0.2: the data has no test split" in caplog.text
    assert result["test"]["accuracy"] > 0.9
    assert 7.92 <= result["privacy"]["epsilon"] <= 8
    stored = json.loads((tmp_path / "config.json").read_text())
    assert (stored["algorithm"], stored["adaptation"]) == ("auto", None)
    (run,) = read_runs([str(tmp_path)]).runs
    assert (run.settings["algorithm"], run.settings["adaptation"]) == ("closed_form", "head")

    monkeypatch.setattr(auto, "TEST_FRACTION", 0.5)
    (tmp_path / "result.json").unlink()
    assert fl.train(config_of(tmp_path), without_test_split())["test"] == result["test"]
    with pytest.raises(InputError, match="--total_rounds was not given and is now 100"):
        fl.train(config_of(tmp_path, total_rounds=100), without_test_split())


def test_the_choice_does_not_depend_on_what_users_hold():
    arrays = small.vector_arrays(CROWD)
    arrays["x_train"] = 1e3 * arrays["x_train"][::-1]
    arrays["client_train"] = np.minimum(np.arange(180), 59)
    for settings in ({}, {"clients_per_round": 10}):
        assert chosen(from_arrays(arrays), **settings) == chosen(**settings)


def test_a_bounded_cohort_is_never_asked_for_more(tmp_path):
    result = fl.train(config_of(tmp_path, clients_per_round=20), small.vectors(CROWD))
    assert not result["privacy"]["one_off_noise_multipliers"]
    assert np.mean([int(row["clients"]) for row in small.rows_of(tmp_path)]) < 22
    assert result["test"]["accuracy"] > 0.9
    assert result["privacy"]["epsilon"] <= 8
    assert chosen(clients_per_round=1000).algorithm == "closed_form"


@pytest.mark.parametrize(
    "given",
    [
        {"total_rounds": 100},
        {"clients_per_round": 20},
        {"server_learning_rate": 0.7},
        {"mechanism": "local"},
        {"mechanism": "blt", "closed_form_start": 0.0},
        {"compression": "top_k"},
        {"client_rule": "scaffold"},
        {"target_unclipped_quantile": 0.5},
        {"simulated_clients_per_round": 40},
        {"sampler": "fixed", "epsilon": None, "noise_multiplier": 1.0},
        {"total_rounds": 5, "epsilon": math.inf},
    ],
)
def test_flags_of_rounds_win_even_at_their_defaults(given):
    config = chosen(**given)
    assert spec_of(config).total_rounds
    assert {name: getattr(config, name) for name in given} == given


def test_other_given_flags_win_too():
    images = from_arrays(small.image_arrays(CROWD))
    assert chosen(images, **small.TINY_RESNET).adaptation == "head"
    assert chosen(images, adaptation="film", **small.TINY_RESNET).adaptation == "film"
    assert chosen(refinement_steps=0).refinement_steps == 0 < chosen().refinement_steps
    assert chosen(without_test_split(), test_fraction=0).test_fraction == 0
    assert chosen(parts=Parts(callback=print)).algorithm == "fedavgm"


def test_it_trains_the_head_on_any_device_and_at_any_noise(monkeypatch):
    images = from_arrays(small.image_arrays(CROWD))
    monkeypatch.setattr("filmfed.devices.gpus.usable_gpus", lambda: {"GPU:0": None})
    for epsilon in (1, math.inf):
        assert chosen(images, epsilon=epsilon, **small.TINY_RESNET).adaptation == "head"


def test_a_given_default_stays_given_through_flags_copies_and_folder_names():
    (typed, _), (untyped, _) = (
        launcher.command("fl-train").parse(["--algorithm=auto", *more])
        for more in (["--clients_per_round=20", "--refinement_steps=0"], [])
    )
    for config, is_given in ((typed, True), (untyped, False)):
        copy = pickle.loads(pickle.dumps(dataclasses.replace(config, seed=1)))
        assert copy.is_given("clients_per_round") == is_given
    given, left_open = request_of(config_of(refinement_steps=8)), request_of(config_of())
    assert default_folder(given, {}, None) != default_folder(left_open, {}, None)


def test_the_default_algorithm_points_to_auto_and_warns_of_no_score(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "filmfed"):
        fl.train(small.config(tmp_path, epsilon=8, total_rounds=1), without_test_split())
    before_training = caplog.text.split("Training on")[0]
    assert "--algorithm=auto is usually" in before_training
    assert "no score" in before_training
