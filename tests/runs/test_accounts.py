"""Runs on the same data are added up, and kept under a cap."""

import json
import math
import shutil
from pathlib import Path

import dp_accounting as dp
import numpy as np
import pytest

from filmfed import InputError, centralized, fl
from filmfed.flags import launcher
from filmfed.training.task import Task
from tests.fl.small import vector_arrays

STORED = Path(__file__).parents[1] / "stored"
USERS = 20
TRAIN = "train --adaptation=head --epochs=2 --accountant=rdp"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **vector_arrays([3] * USERS))


def run(name, flags="--epsilon=4", command=TRAIN, data="data.npz"):
    source = f"--data_path={data}" if data else ""
    return launcher.run(f"{command} {flags} {source} --output_dir=runs/{name}".split())


def account_of(name):
    return json.loads(Path("runs", name, "release/privacy.json").read_text())["account"]


def budget(capsys, *arguments):
    capsys.readouterr()
    assert launcher.run(["budget", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def sampled(rate, noise, steps):
    return dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), steps)


def by_rdp(*events):
    return dp.rdp.RdpAccountant().compose(dp.ComposedDpEvent(events)).get_epsilon(1e-5)


def test_the_total_is_that_of_dp_accounting_across_mechanisms_and_engines(capsys):
    rounds = (
        "fl-train --adaptation=head --clients_per_round=5 --total_rounds=4 --noise_multiplier=3"
    )
    search = dp.dp_event.RepeatAndSelectDpEvent
    runs = {
        "poisson": (rounds, sampled(0.25, 3.0, 4)),
        "fixed": (f"{rounds} --sampler=fixed", sampled(0.25, 1.5, 4)),
        # Each user takes one turn, which lies in three nodes of the tree.
        "tree": (f"{rounds} --mechanism=tree", dp.GaussianDpEvent(3 / math.sqrt(3))),
        "local": (f"{rounds} --mechanism=local", dp.GaussianDpEvent(3.0)),
        "banded": (f"{rounds} --mechanism=banded --bands=2", sampled(0.5, 3.0, 2)),
        "drawn": (f"{rounds} --num_clients=10", sampled(0.5, 1.5, 4)),
        "closed": ("fl-train --algorithm=auto --noise_multiplier=2", dp.GaussianDpEvent(2.0)),
        "dp_sgd": (f"{TRAIN} --batch_size=30 --noise_multiplier=2", sampled(0.5, 2.0, 4)),
        "search": (
            f"{TRAIN} --noise_multiplier=9 --tune_trials=2 --public_validation",
            search(sampled(1.0, 9.0, 2), 2, 1),
        ),
    }
    events = []
    for name, (command, event) in runs.items():
        assert run(name, "", command) == 0
        events.append(event)
        assert account_of(name)["runs"] == len(events)
        if len(events) > 1:
            assert account_of(name)["epsilon"] == pytest.approx(by_rdp(*events), rel=1e-6), name
    printed = capsys.readouterr().out.splitlines()[-2]
    assert printed.startswith("Account: The 9 runs on this data have a total of ε = ")
    assert "only for a user who has one example" in printed
    card = " ".join(Path("runs/search/release/model_card.md").read_text("utf-8").split())
    assert printed.removeprefix("Account: ") in card

    total = budget(capsys, "runs")
    assert (total["delta"], len(total["runs"])) == (1e-5, 9)
    assert total["epsilon"] == pytest.approx(by_rdp(*events), rel=1e-6)
    two = budget(capsys, "runs/poisson", "runs/local")
    assert two["epsilon"] == pytest.approx(by_rdp(events[0], events[3]), rel=1e-6)


def test_a_run_past_the_cap_is_refused_before_any_work_and_the_cap_is_remembered(
    capsys, monkeypatch
):
    assert run("a", "--epsilon=4 --total_epsilon=4") == 0
    assert run("b", "--epsilon=4 --total_epsilon=6.5") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Task, "inputs", lambda *_, **__: pytest.fail("It began to work."))
        for flags in (
            "--epsilon=4",
            "--epsilon=inf",
            "--epsilon=1 --tune_trials=2 --uncharged_tuning",
        ):
            assert run("c", flags) == 2
            assert "past --total_epsilon=6.5" in capsys.readouterr().err
        dry = "fl-train --algorithm=auto --dry_run"
        assert run("c", "--epsilon=4", dry) == 2
    assert not Path("runs/c").exists()
    assert run("a") == run("c", "--epsilon=1") == 0
    assert account_of("c")["epsilon"] <= 6.5 and account_of("c")["runs"] == 3


def test_the_same_data_is_found_by_its_path_or_by_its_content():
    assert run("first") == 0
    shutil.copy("data.npz", "copy.npz")
    np.savez("data.npz", **vector_arrays([3] * (USERS + 1)))
    np.savez("other.npz", **vector_arrays([3] * USERS, seed=1))
    assert run("moved", data="copy.npz") == run("next_month") == run("other", data="other.npz") == 0
    assert [account_of(x)["runs"] for x in ("moved", "next_month", "other")] == [2, 3, 1]


def test_a_deleted_run_still_counts_and_a_moved_or_copied_one_counts_once(capsys):
    assert run("a") == run("b") == 0
    shutil.rmtree("runs/a")
    shutil.copytree("runs/b", "runs/copy")
    Path("runs/b").rename("runs/moved")
    assert run("a") == 0
    assert account_of("a")["runs"] == len(budget(capsys, "runs")["runs"]) == 3
    for path in Path("runs/a").iterdir():
        if path.name != "config.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert run("a") == 0
    assert account_of("a")["runs"] == 4


def test_a_run_that_fails_before_it_writes_anything_is_not_charged(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Task, "inputs", lambda *_, **__: (_ for _ in ()).throw(InputError("Bad.")))
        assert run("failed") == 2
    assert run("a") == 0
    assert account_of("a")["runs"] == 1


def test_a_sweeps_runs_join_the_account_of_its_parent(capsys):
    assert run("a") == 0
    sweep = TRAIN.replace("train", "sweep")
    assert run("grid", "--epsilon=4 --grid=learning_rate=0.1,0.2 --seeds=1", sweep) == 0
    assert "Account: The 3 runs" in capsys.readouterr().out
    assert run("b") == 0
    assert account_of("b")["runs"] == 4


def test_a_run_without_privacy_makes_the_total_infinite_and_has_no_release(capsys):
    assert run("plain", "--epsilon=inf") == 0
    assert "Release: there is none, since it has no privacy." in capsys.readouterr().out
    assert run("a") == 0
    assert not Path("runs/plain/release").exists()
    assert account_of("a")["epsilon"] == "inf"
    assert account_of("a")["protected_epsilon"] == pytest.approx(4, rel=1e-3)


def test_public_data_has_an_account_only_under_a_cap(capsys):
    digits = "--dataset_name=digits --model_type=pixels --image_size=8 --epsilon=4"
    assert run("a", digits, data=None) == run("b", "--epsilon=4 --benchmark") == 0
    assert account_of("a") is account_of("b") is None
    assert not list(Path("runs").glob(".*"))
    assert run("c", f"{digits} --total_epsilon=5", data=None) == 2
    assert len(budget(capsys, "runs")["accounts"]) == 2


def test_runs_of_earlier_formats_are_counted(capsys):
    old = STORED / "format_2" / "finished"
    shutil.copytree(old / "own_data", "runs/old")
    shutil.copy(old.parent / "own.npz", "own.npz")
    line = "--model_type=pixels --image_size=8 --noise_multiplier=2"
    assert run("new", line, data="own.npz") == 0
    stated = json.loads((old / "own_data/result.json").read_text())["privacy"]
    before = sampled(stated["sampling_rate"], stated["noise_multiplier"], 5)
    expected = by_rdp(before, sampled(1.0, 2.0, 2))
    assert account_of("new")["epsilon"] == pytest.approx(expected, rel=1e-6)
    everything = budget(capsys, STORED)
    assert everything["epsilon"] == "inf" and everything["protected_epsilon"] > 100


def test_the_library_reports_the_account():
    config = fl.FederatedConfig(data_path="data.npz", algorithm="auto", epsilon=4)
    assert fl.train(config)["account"]["runs"] == 1
    other = centralized.TrainConfig(data_path="data.npz", method="auto", epsilon=4)
    assert centralized.train(other)["account"]["runs"] == 2
