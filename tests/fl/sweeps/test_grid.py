import dataclasses
import math

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.fl import sweeping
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
