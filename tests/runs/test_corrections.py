import json
import shutil
from pathlib import Path

import pytest

from filmfed.centralized import TrainConfig
from filmfed.flags import launcher
from filmfed.privacy import BudgetConfig, compute_budget
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.migrations.corrections import HEADLINE, corrections
from filmfed.runs.stored import read_config, read_result
from filmfed.spec.request import Request
from filmfed.training.opening import open_run
from tests.reports.folders import Report
from tests.stored import release_runs

STORED = Path(__file__).parents[1] / "stored" / "format_1"
CASES = {
    "augment": "with --augment",
    "noise": "no tails",
    "range": "than uint8",
    "task": "manifest",
    "kept": "--num_clients",
    "held": "--validation_clients",
    "hub": "hub model",
    "overlap": "sample",
    "zero": "ε of 0",
    "extended": "may have been extended",
}


def cases_in(text):
    return {name for name, words in CASES.items() if words in text}


def stored(name, file):
    return {"config": read_config, "result": read_result}[file](STORED / "finished" / name)


OWN = {"dataset_name": None}


@pytest.mark.parametrize(
    ("name", "flags", "privacy", "expected"),
    [
        ("dp_sgd", {}, {}, {"augment"}),
        ("attack", {"augment": True}, {}, {"augment"}),
        ("charged_tuning", {"augment": True}, {}, {"augment"}),
        ("film", {}, {}, set()),  # With --augment, and made-up clients.
        ("film", {"partition": "natural"}, {}, {"kept"}),
        ("film", {"validation_clients": 2}, {}, set()),
        ("film", {**OWN, "data_path": "x.NPZ"}, {}, {"range"}),
        ("film", {**OWN, "data_path": "x.npz", "resolved": {"model_type": "features"}}, {}, set()),
        ("film", {**OWN, "data_path": "x.csv"}, {}, {"task"}),
        ("film", OWN, {}, {"range", "task"}),
        ("film", {"restore_model_path": "x", "resolved": {"model_type": "hub"}}, {}, {"hub"}),
        ("film", {"restore_model_path": "x"}, {}, {"overlap"}),
        ("pate", {}, {}, {"overlap"}),
        ("film", {}, {"epsilon": 0.0}, {"zero"}),
        ("film", {}, {"epsilon": 9.0}, {"extended"}),
        ("film", {}, {"epsilon": 90.0, "hypothetical": {"epsilon": 8.0}}, set()),
        ("film", {"epsilon": None, "noise_multiplier": 1.0}, {}, {"extended"}),
    ],
)
def test_each_path_is_named_where_it_may_apply(name, flags, privacy, expected):
    found = corrections(stored(name, "config") | flags, stored(name, "result")["privacy"] | privacy)
    assert cases_in(" ".join(found)) == {"noise", *expected}


def test_only_an_extractor_that_recorded_a_sample_is_corrected():
    config = stored("pretrain", "config")
    assert not corrections(config, None)
    assert corrections(config | {"data_path": "x", "resolved": {"population": 5000}}, None)


def test_a_report_warns_of_each_private_run_of_the_first_release(tmp_path, capsys):
    for name in ("dp_sgd", "dp_sgd_noiseless", "pretrain", "sweep"):
        shutil.copytree(STORED / "finished" / name, tmp_path / "runs" / name)
    report = Report(tmp_path / "runs", drawn=False)
    found = {Path(row["folder"]).name: row["correction"] for row in report.tables["corrections"]}
    assert {name: cases_in(text) for name, text in found.items()} == {
        "dp_sgd": {"augment", "noise"},
        "learning_rate=0.01,seed=0": {"noise"},
        "learning_rate=0.1,seed=0": {"noise"},
    }
    assert all("May not hold" in text for text in report.column("guarantees", "warning"))
    assert all(HEADLINE in text for text in report.column("statements", "statement"))
    assert not any(report.column("guarantees", "why_blank"))
    assert "Warning: An earlier release began" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("state", "name", "runs"),
    [
        ("finished", "prototypes", 1),
        ("finished", "attack", 1),
        ("finished", "fl_sweep", 2),
        ("half_done", "closed_form", 1),
        ("half_done", "sweep", 1),  # Its second run had not begun.
        ("finished", "dp_sgd_noiseless", 0),
    ],
)
def test_the_warning_outlives_the_rewriting_of_a_folder(tmp_path, capsys, state, name, runs):
    folder = shutil.copytree(STORED / state / name, tmp_path / "run")
    for _ in range(2):
        assert launcher.run(release_runs.arguments(name, folder)) == 0
        output = capsys.readouterr()
        assert output.err.count(HEADLINE) == output.out.count(HEADLINE) == runs
    results = [read_result(path.parent).get("privacy") for path in folder.rglob("result.json")]
    assert sum(HEADLINE in privacy["notes"] for privacy in results if privacy) == runs


def notes_after(folder, epochs, *, finishes=True):
    request = Request("train", TrainConfig(output_dir=folder, epochs=epochs, epsilon=100))
    with open_run(request) as (run, _):
        run.begin(run.next_config(request.recorded(), DataFacts(is_public=True, keys=())))
        if not finishes:
            return None
        budget = BudgetConfig(noise_multiplier=1, steps=epochs, delta=1e-5)
        returned = run.finish({"privacy": compute_budget(budget).to_dict()})["privacy"]
    assert returned == json.loads((folder / "result.json").read_text())["privacy"]
    assert not returned.get("secure_noise") or HEADLINE not in returned["notes"]
    return returned["notes"]


def forget_history(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["history"]
    config["format_version"] = 1
    (folder / "config.json").write_text(json.dumps(config))


def test_a_fresh_run_gets_no_warning(tmp_path, capsys):
    assert notes_after(tmp_path / "runs", 2) == notes_after(tmp_path / "runs", 2) == []
    assert "corrections" not in Report(tmp_path / "runs", drawn=False).tables
    assert "1.0.0" not in capsys.readouterr().err


def test_a_folder_without_results_has_no_history(tmp_path):
    notes_after(tmp_path, 1, finishes=False)
    forget_history(tmp_path)
    assert notes_after(tmp_path, 2) == []


def test_an_extension_is_remembered_through_interruptions_and_further_ones(tmp_path):
    notes_after(tmp_path, 2)
    notes_after(tmp_path, 3, finishes=False)
    for epochs in (3, 5):
        (note,) = notes_after(tmp_path, epochs)
        assert "extended from --epochs=2." in note


def test_extending_a_run_of_the_first_release_keeps_its_mark(tmp_path):
    notes_after(tmp_path, 2)
    forget_history(tmp_path)
    for epochs in (3, 4):
        notes = notes_after(tmp_path, epochs)
        assert "extended from --epochs=2." in notes[0] and notes[1] == HEADLINE
