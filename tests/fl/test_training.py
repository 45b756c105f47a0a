"""Whole runs: what they learn, state and record."""

import json
import math

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.imagesets import from_arrays
from filmfed.privacy import BudgetConfig, compute_budget
from tests.fl import small
from tests.imagesets import flair_forms

CROWD = [3] * 60


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "fedadam"},
        {"algorithm": "fedavgm"},
        {"algorithm": "fedyogi"},
        {"algorithm": "fedprox", "proximal_strength": 0.1},
        {"algorithm": "dp_ftrl"},
        {"algorithm": "closed_form"},
    ],
)
def test_each_algorithm_learns_within_its_budget(tmp_path, settings):
    config = small.config(tmp_path, epsilon=8, total_rounds=12, clients_per_round=30, **settings)
    result = fl.train(config, small.vectors(CROWD))
    assert result["test"]["accuracy"] >= 0.9
    assert 7.92 <= result["privacy"]["epsilon"] <= 8
    assert result["privacy"]["delta"] == 1e-5
    assert result == json.loads((tmp_path / "result.json").read_text())


def test_a_run_records_what_it_spent_and_sent(tmp_path):
    config = small.config(
        tmp_path, noise_multiplier=1, total_rounds=25, clients_per_round=1, tensorboard=True
    )
    result, rows = fl.train(config, small.vectors()), small.rows_of(tmp_path)
    budget = BudgetConfig(noise_multiplier=1, sampling_rate=1 / 8, steps=25, delta=1e-5)
    assert (
        result["privacy"]["epsilon"] == compute_budget(budget).epsilon == float(rows[-1]["epsilon"])
    )
    cohorts = [int(row["clients"]) for row in rows]
    assert len(cohorts) == 25
    assert 0 in cohorts
    assert result["communication"]["parameters_per_client"] == 21
    assert result["communication"]["bytes_up"] == 4 * 21 * sum(cohorts)
    assert json.loads((tmp_path / "config.json").read_text())["noise_seed"] is True
    assert list((tmp_path / "tensorboard").glob("events.*"))


def test_a_simulated_cohort_states_both_epsilons(tmp_path):
    config = small.config(tmp_path, epsilon=2, clients_per_round=4, simulated_clients_per_round=40)
    privacy = fl.train(config, small.vectors(CROWD))["privacy"]
    assert privacy["hypothetical"]["epsilon"] == pytest.approx(2, rel=1e-3)
    assert privacy["noise_multiplier"] == pytest.approx(
        privacy["hypothetical"]["noise_multiplier"] / 10
    )
    assert privacy["sampling_rate"] == 4 / 60
    assert privacy["epsilon"] > 4


def test_one_client_and_server_sgd_at_rate_one_is_local_training(tmp_path):
    settings = {"algorithm": "fedavgm", "server_momentum": 0, "client_batch_size": 9}
    arrays = small.vector_arrays([9])
    fl.train(small.config(tmp_path, clients_per_round=1, **settings), from_arrays(arrays))
    x, weights = np.c_[arrays["x_train"], np.ones(9)], np.zeros((7, 3))
    for _ in range(6):
        odds = np.exp(x @ weights)
        weights -= (
            0.1 * x.T @ (odds / odds.sum(1, keepdims=True) - np.eye(3)[arrays["y_train"]]) / 9
        )
    small.assert_same(
        small.weights_of(tmp_path), {"head.weight": weights[:6], "head.bias": weights[6]}, 1e-6
    )


def test_a_client_rate_of_zero_leaves_a_finite_model(tmp_path):
    fl.train(small.config(tmp_path, noise_multiplier=0, client_learning_rate=0), small.vectors())
    assert not small.weights_of(tmp_path)["head.weight"].any()


def test_the_closed_form_start_and_the_rounds_share_one_epsilon(tmp_path):
    config = small.config(
        tmp_path, epsilon=4, closed_form_start=0.5, accountant="rdp", server_learning_rate=1e-4
    )
    result = fl.train(config, small.vectors(CROWD))
    privacy = result["privacy"]
    rounds_alone = BudgetConfig(
        noise_multiplier=privacy["noise_multiplier"],
        sampling_rate=4 / 60,
        steps=3,
        delta=privacy["delta"],
        accountant="rdp",
    )
    assert len(privacy["one_off_noise_multipliers"]) == 3 + 8 + 1  # With its refinement.
    assert compute_budget(rounds_alone).epsilon < 0.9 * privacy["epsilon"] < 0.9 * 4.0001
    assert result["test"]["accuracy"] >= 0.9


def test_the_closed_form_head_takes_multi_label_data(tmp_path):
    arrays = small.vector_arrays([3] * 200)
    for split in ("train", "val", "test"):
        arrays[f"y_{split}"] = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]])[arrays[f"y_{split}"]]
    result = fl.train(
        small.config(tmp_path, algorithm="closed_form", epsilon=8), from_arrays(arrays)
    )
    assert result["test"]["macro_ap"] > 0.95
    assert result["test"]["micro_f1"] > 0.8


def test_users_own_aggregator_and_optimizer_run_and_claim_no_privacy(tmp_path):
    class Clipped(fl.tff.aggregators.WeightedAggregationFactory):
        def create(self, value_type, weight_type):
            factory = fl.tff.aggregators.clipping_factory(0.01, fl.tff.aggregators.MeanFactory())
            return factory.create(value_type, weight_type)

        def __call__(self, updates):
            raise AssertionError("A factory was taken for a plain function.")

    clipped = Clipped()
    own = {"aggregator": clipped, "server_optimizer": fl.tff.learning.optimizers.build_sgdm(1.0)}
    result = fl.train(small.config(tmp_path, sampler="fixed"), small.vectors(), **own)
    assert result["privacy"] is None
    assert 0 < np.linalg.norm(small.weights_of(tmp_path)["head.weight"]) <= 3 * 0.01
    with pytest.raises(InputError, match="cannot account"):
        fl.train(small.config(tmp_path, epsilon=1), small.vectors(), **own)


def test_flair_trains_alike_in_all_its_forms(tmp_path):
    raw, trained = flair_forms.generate_raw(tmp_path / "download"), []
    for name, write in flair_forms.FORMS.items():
        folder = tmp_path / f"run-{name}"
        model = small.TINY_RESNET | {"feature_block": 1}
        data_path = str(write(raw, tmp_path / name))
        config = small.config(folder, data_path=data_path, total_rounds=2, **model)
        assert len(fl.train(config)["test"]["per_class_ap"]) == 17
        trained.append(small.weights_of(folder))
    assert len(trained) == 4
    assert trained[0]["head.weight"].any()
    for other in trained[1:]:
        small.assert_same(other, trained[0], 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clients_per_round": 9}, "more than the 8 training clients"),
        ({"simulated_clients_per_round": 2}, "at least --clients_per_round"),
        ({"epsilon": None}, "Give --epsilon"),
        ({"algorithm": "dp_ftrl", "max_participation": 1}, "need --max_participation=2"),
        ({"algorithm": "dp_ftrl", "min_separation": 2}, "--min_separation above 1"),
        ({"algorithm": "closed_form", "adaptation": "film"}, "--adaptation=head"),
        ({"adaptation": "film"}, "On feature vectors"),
        ({"client_learning_rate": math.nan}, "finite"),
    ],
)
def test_bad_settings_are_refused_and_leave_no_folder(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fl.train(small.config(tmp_path / "run", **settings), small.vectors())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model_type", "parameters"), [("resnet18", 16_529), ("resnet50", 46_481), ("vitb16", 51_473)]
)
def test_the_cost_of_film_on_flair(model_type, parameters):
    cost = fl.communication_cost(
        fl.CostConfig(model_type=model_type, upload_mbps=8, download_mbps=8)
    )
    assert cost["parameters_per_client"] == parameters
    assert cost["bytes_up"] == 4 * parameters * 200 * 5000
    assert cost["transfer_seconds_per_round"] == pytest.approx(2 * 4 * parameters / 1e6)
