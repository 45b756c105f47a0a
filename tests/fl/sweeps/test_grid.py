import dataclasses
import math

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.console import log
from filmfed.fl import sweeping
from filmfed.flags.results import print_sweep
from tests.fl import small


@pytest.fixture
def data_path(tmp_path):
    np.savez(tmp_path / "data.npz", **small.vector_arrays())
    return str(tmp_path / "data.npz")


def sweep_config(tmp_path, data_path, **settings):
    return small.config(
        tmp_path / "sweep", fl.FederatedSweepConfig, data_path=data_path, **settings
    )


def test_a_failed_run_loses_no_other_and_finished_ones_are_kept(tmp_path, data_path):
    config = sweep_config(tmp_path, data_path, grid=("clients_per_round=99,4",), seeds=1)
    result = fl.sweep(config)
    failed, finished = result["runs"]
    assert "more than the 8 training clients" in failed["error"]
    assert result["best"]["settings"] == {"clients_per_round": 4}
    stored = tmp_path / "sweep" / "clients_per_round=4,seed=0" / "result.json"
    written = stored.stat().st_mtime_ns
    assert fl.sweep(dataclasses.replace(config, seeds=2))["runs"][2] == finished
    assert stored.stat().st_mtime_ns == written


def test_the_papers_grid_chooses_on_validation_in_two_stages(tmp_path, data_path, monkeypatch):
    def train(parts, dataset, request):
        config = request.config
        distance = abs(math.log(config.server_learning_rate / 0.5)) + config.client_learning_rate
        score = -distance + (config.target_unclipped_quantile or 0)
        return {"validation": {"accuracy": score}, "test": {"accuracy": -score}, "privacy": None}

    monkeypatch.setattr(sweeping, "run_with", train)
    plain = fl.sweep(sweep_config(tmp_path / "plain", data_path, epsilon=8, seeds=2))
    assert [run["settings"].get("epsilon") for run in plain["runs"]] == [None] * 18
    result = fl.sweep(sweep_config(tmp_path, data_path, epsilon=8, seeds=2, paper_grid=True))
    assert [run["settings"].get("epsilon") for run in result["runs"]] == ["inf"] * 18 + [None] * 24
    assert result["best"]["settings"] == {
        "server_learning_rate": 0.25,
        "client_learning_rate": 0.01,
        "target_unclipped_quantile": 0.8,
    }


def test_data_without_a_validation_split_is_refused(tmp_path):
    arrays = {key: value for key, value in small.vector_arrays().items() if "val" not in key}
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match="--validation_clients"):
        fl.sweep(sweep_config(tmp_path, str(tmp_path / "data.npz")))


def test_each_epsilon_has_its_own_best_and_a_warning_is_given_once(
    tmp_path, data_path, monkeypatch, capsys
):
    def train(parts, dataset, request):
        log.warning("Two labels differ only in case.")
        epsilon, rate = request.config.epsilon, request.config.server_learning_rate
        privacy = {"epsilon": epsilon * (1 - rate / 1000), "delta": 1e-5, "notes": []}
        return {"validation": {"accuracy": (epsilon + rate) / 10}, "privacy": privacy}

    monkeypatch.setattr(sweeping, "run_with", train)
    grid = ("epsilon=2,8", "server_learning_rate=0.1,1")
    result = fl.sweep(sweep_config(tmp_path, data_path, epsilon=None, grid=grid, seeds=1))
    assert result["best"] is None
    assert [(x["epsilon"], x["validation"]) for x in result["best_by_budget"]] == [
        (2, 0.3),
        (8, 0.9),
    ]
    print_sweep(result)
    log.warning("Two labels differ only in case.")
    printed = capsys.readouterr()
    assert (
        "Best on validation data at ε = 2: --epsilon=2.0 --server_learning_rate=1.0" in printed.out
    )
    assert printed.err.count("only in case") == 2  # Once in the sweep, and once after it.


def test_runs_with_one_noise_multiplier_are_compared_by_what_they_spent():
    runs = [
        {
            "settings": {"total_rounds": rounds},
            "validation": {"accuracy": rounds / 10},
            "privacy": {"epsilon": rounds**0.5, "delta": 1e-5},
        }
        for rounds in (1, 4)
    ]
    assert [best["epsilon"] for best in sweeping.best_points(runs, None)] == [1, 2]
