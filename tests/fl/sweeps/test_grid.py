import dataclasses
import itertools
import math

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.console import log
from filmfed.fl import sweeping
from filmfed.flags import launcher
from filmfed.flags.results import print_sweep
from filmfed.spec.request import Request
from filmfed.training.grid import request_at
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


def test_a_search_on_data_without_a_validation_split_is_refused(tmp_path):
    arrays = {key: value for key, value in small.vector_arrays().items() if "val" not in key}
    np.savez(tmp_path / "data.npz", **arrays)
    for search in ({}, {"tune_grid": ("client_learning_rate=1,2",)}):
        with pytest.raises(InputError, match="--validation_clients"):
            fl.sweep(sweep_config(tmp_path, str(tmp_path / "data.npz"), **search))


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


def test_each_cell_is_tuned_on_validation_and_the_table_has_the_winners(
    tmp_path, data_path, monkeypatch, capsys
):
    def train(parts, dataset, request):
        config = request.config
        best_rate = 1 if config.total_rounds == 1 else 2
        fit = 0.4 + 0.2 * (config.client_learning_rate == best_rate) + config.seed / 50
        privacy = config.noise_multiplier and {"epsilon": 3.21004, "delta": 1e-5, "notes": []}
        return {"validation": {"accuracy": fit}, "test": {"accuracy": 1 - fit}, "privacy": privacy}

    monkeypatch.setattr(sweeping, "run_with", train)
    grid = ("dp=no: epsilon=inf", "dp=yes: noise_multiplier=2 delta=1e-5", "total_rounds=1,2")
    tuned = ("client_learning_rate=1,2",)
    result = fl.sweep(sweep_config(tmp_path, data_path, grid=grid, tune_grid=tuned, seeds=2))
    assert len(result["runs"]) == 4 * (2 + 1)
    assert result["runs"][-1]["output_dir"].endswith(
        "/dp=yes,total_rounds=2,client_learning_rate=2.0,seed=1"
    )
    assert print_sweep(result) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "no 1 --client_learning_rate=1.0 no 2 --client_learning_rate=2.0" in printed
    assert (
        "Test accuracy (%), mean ± standard deviation of 2 seeds: "
        "dp total_rounds=1 total_rounds=2 true (ε, δ) "
        "no 39.0 ± 1.4 39.0 ± 1.4 not private "
        "yes 39.0 ± 1.4 39.0 ± 1.4 (3.211, 1e-05)"
    ) in printed


def test_a_table_gives_each_epsilon_once_and_shows_failures(capsys):
    def run(model, epsilon, **outcome):
        privacy = {"epsilon": epsilon, "delta": 0.5, "notes": []}
        cell = {"model": model, "epsilon": epsilon}
        return {
            "output_dir": "x",
            "settings": {"seed": 0},
            "cell": cell,
            "privacy": privacy,
        } | outcome

    scored = {"test": {"accuracy": 0.5}}
    runs = [run("a", 1.0, **scored), run("a", 2.0, **scored), run("b", 1.0, error="No memory.")]
    assert print_sweep({"runs": runs}) == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "epsilon=1 epsilon=2 a 50.0 50.0 b failed - true (ε, δ) (1, 0.5) (2, 0.5)" in printed


@pytest.mark.parametrize(
    ("grid", "tuned", "message"),
    [
        ((), ("epsilon=1,8",), "within one ε"),
        (("client_momentum=0,0.5",), ("client_momentum=0.1",), "not in both"),
        ((), ("client_learning_rate=-1",), "at least 0"),
        (("dp=a: epsilom=1",), (), "Did you mean epsilon"),
        (("dp=a: epsilon=1", "dp=a: epsilon=2"), (), "two meanings"),
        (("dp=a: noise_multiplier=1", "epsilon=1,2"), (), "both dp and epsilon"),
    ],
)
def test_a_bad_axis_is_refused_before_any_run(tmp_path, data_path, grid, tuned, message):
    with pytest.raises(InputError, match=message):
        fl.sweep(sweep_config(tmp_path, data_path, grid=grid, tune_grid=tuned))
    assert not (tmp_path / "sweep").exists()


def test_a_dry_run_counts_the_runs_and_leaves_nothing(tmp_path, data_path, capsys):
    line = (
        f"fl-sweep --data_path={data_path} --output_dir={tmp_path}/sweep --adaptation=head "
        "--clients_per_round=4 --accountant=rdp --grid=epsilon=3 --tune_grid=client_momentum=0,0.5"
    )
    assert launcher.run([*line.split(), "--dry_run"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "epsilon runs true ε δ client sends time 3 4 3 1e-05" in printed
    assert "for 4 runs" in printed and not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("table15", ["flair"]),
        ("table16", ["flair_paper_noise"]),
        ("table17", ["cifar100", "cifar100_paper_noise", "emnist", "emnist_paper_noise"]),
    ],
)
def test_a_tables_preset_has_the_runs_of_its_rows_presets(tmp_path, table, rows):
    sweep = Request("fl-sweep", launcher.command("fl-sweep").parse([f"--preset={table}"])[0])
    models = itertools.product(rows, ("resnet18", "resnet50", "vitb16"), ("head", "film", "all"))
    for point, (row, backbone, adaptation) in zip(sweep.points, models, strict=True):
        config = launcher.command("fl-train").parse([f"--preset={row},{backbone}"])[0]
        expected = Request("fl-train", config.changed(adaptation=adaptation))
        assert request_at(sweep, point, tmp_path).spec == expected.spec


@pytest.mark.parametrize(
    ("command", "preset", "cells"),
    [("fl-sweep", "table17_small", 9), ("sweep", "few_shot_small", 24)],
)
def test_the_small_tables_resolve_at_every_point(command, preset, cells):
    sweep = Request(command, launcher.command(command).parse([f"--preset={preset}"])[0])
    assert len(sweep.points) == cells and not sweep.unused()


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
