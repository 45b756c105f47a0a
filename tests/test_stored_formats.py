"""What users stored in any format opens in every later version. Never rewrite `stored/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from filmfed import imagesets, models
from filmfed.backend import tf
from filmfed.flags import launcher
from filmfed.runs.checkpoints import load_arrays
from filmfed.runs.migrations import migrated_config
from filmfed.spec.request import Request
from filmfed.training.opening import default_folder
from tests.reports.folders import Report
from tests.stored import format_2_runs, release_runs

STORED = Path(__file__).parent / "stored" / "format_1"
FORMAT_2 = STORED.with_name("format_2")
SCRIPTS = {STORED: release_runs, FORMAT_2: format_2_runs}
every_stored_run = pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version, script in SCRIPTS.items() for name in script.RUNS],
    ids=lambda value: getattr(value, "name", value),
)
DIGITS = "--dataset_name=digits --model_type=pixels --image_size=8 --adaptation=head --epsilon=8"
RUNS = {
    "fl-train": (f"{DIGITS} --partition=iid --num_clients=100", "total_rounds"),
    "train": (f"{DIGITS} --examples_per_class=10 --batch_size=100", "epochs"),
}


@pytest.mark.parametrize("command", RUNS)
def test_a_run_folder_opens_resumes_and_reports(tmp_path, command):
    folder = shutil.copytree(STORED / command, tmp_path / "run")
    stored, rows = (
        json.loads((folder / "result.json").read_text()),
        (folder / "metrics.csv").read_text(),
    )

    labels = imagesets.load_dataset(imagesets.DataSettings(dataset_name="digits")).test.labels
    predicted = models.predict(models.PredictConfig(run_dir=folder, data_path="digits"))
    assert np.mean(predicted.probabilities.argmax(1) == labels) == pytest.approx(
        stored["test"]["accuracy"]
    )

    assert launcher.run(["report", str(folder), f"--output_dir={tmp_path / 'report'}"]) == 0
    tables = "".join(path.read_text("utf-8") for path in (tmp_path / "report").rglob("*.csv"))
    assert f"{stored['test']['accuracy']:.6g}" in tables

    flags, length = RUNS[command]
    longer = [command, *flags.split(), f"--{length}=4", f"--output_dir={folder}"]
    assert launcher.run(longer) == 2
    assert launcher.run([*longer, "--epsilon=10"]) == 0
    privacy = json.loads((folder / "result.json").read_text())["privacy"]
    assert (stored["privacy"]["steps"], privacy["steps"]) == (3, 4)
    assert privacy["noise_multiplier"] == stored["privacy"]["noise_multiplier"]
    assert (folder / "metrics.csv").read_text().startswith(rows)


def test_a_pretrained_extractor_gives_the_features_that_it_gave():
    model = models.keras_backbone(restore_model_path=STORED / "extractor")
    images = np.arange(8 * 8 * 3, dtype="f4").reshape(1, 8, 8, 3)
    expected = json.loads((STORED / "extractor" / "features.json").read_text())
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(model(images)[0], expected, 1e-4, 1e-6)


def test_film_after_a_closed_form_start_keeps_the_client_rate_of_its_day():
    stored = json.loads((FORMAT_2 / "half_done" / "film" / "config.json").read_text())

    def former_rate(**changes):
        former = migrated_config(stored | changes)["history"]["former_defaults"]
        return former.get("client_learning_rate")

    assert (former_rate(), former_rate(closed_form_start=0.5)) == (None, 0.1)


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


@every_stored_run
def test_the_same_command_finds_the_folder_under_its_old_default_name(
    tmp_path, monkeypatch, version, name
):
    line = SCRIPTS[version].RUNS[name]
    old_name = json.loads((version / "default_folders.json").read_text())[line]
    (folder := tmp_path / "runs" / old_name).mkdir(parents=True)
    shutil.copy(version / "finished" / name / "config.json", folder)
    monkeypatch.chdir(tmp_path)
    command, *flags = line.replace("least_squares", "prototypes").split()
    request = Request(command, launcher.command(command).parse(flags)[0])
    assert default_folder(request, {}, None).name == old_name
    assert default_folder(request.changed(seed=1), {}, None).name != old_name


def resumed(tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "run")
    assert launcher.run(["resume", str(folder)]) == 0
    return folder


@every_stored_run
def test_a_finished_run_is_recognised_and_keeps_its_model(tmp_path, monkeypatch, version, name):
    monkeypatch.chdir(version)
    stored = version / "finished" / name
    folder = resumed(tmp_path, stored)
    for path in [*stored.rglob("*.safetensors"), *stored.rglob("ledger.json")]:
        if path.name == "step-00000000.safetensors":  # Its time shows how long a search took.
            assert not (folder / path.relative_to(stored)).exists()
        else:
            assert (folder / path.relative_to(stored)).read_bytes() == path.read_bytes()
    assert folder.stat().st_mode & 0o077 == 0 or name == "pretrain"
    assert not list(folder.rglob("*.sqlite"))
    if (folder / "weights.safetensors").exists() and (before := result_in(stored)["privacy"]):
        released = json.loads((folder / "release" / "privacy.json").read_text())
        assert (released["epsilon"], released["delta"]) == (before["epsilon"], before["delta"])
    if (folder / "weights.safetensors").exists() and name != "own_data":
        test = imagesets.load_dataset(imagesets.DataSettings(dataset_name="digits")).test
        predicted = models.predict(models.PredictConfig(run_dir=folder, data_path="digits"))
        loss = -np.log(predicted.probabilities[np.arange(len(test)), test.labels]).mean()
        assert loss == pytest.approx(result_in(stored)["test"]["loss"], rel=1e-4)


@every_stored_run
def test_a_half_done_run_ends_at_the_cost_of_an_unbroken_one(tmp_path, monkeypatch, version, name):
    monkeypatch.chdir(version)
    stored, whole = version / "half_done" / name, version / "finished" / name
    folder = resumed(tmp_path, stored)
    for path in stored.rglob("metrics.csv"):
        before, now = (pd.read_csv(x).iloc[0] for x in (path, folder / path.relative_to(stored)))
        assert now[before.index[:4]].tolist() == pytest.approx(
            before.iloc[:4].tolist(), nan_ok=True
        )
    for path in whole.rglob("result.json"):
        if expected := result_in(path.parent).get("privacy"):
            privacy = result_in(folder / path.parent.relative_to(whole))["privacy"]
            # That search chooses the epochs, from scores that have fresh noise.
            assert privacy["steps"] == expected["steps"] or name == "uncharged_tuning"
            assert privacy["epsilon"] == pytest.approx(expected["epsilon"], rel=0.02)
            # A sweep's runs that had not begun are new runs.
            assert privacy["delta"] == expected["delta"] or path.parent != whole
    if name.endswith("noiseless"):
        weights = load_arrays(folder / "weights.safetensors")[0]
        for key, value in load_arrays(whole / "weights.safetensors")[0].items():
            np.testing.assert_allclose(weights[key], value, atol=2e-5)


@pytest.mark.parametrize("name", ["film", "film.keras"])
def test_an_export_gives_the_logits_that_it_gave(name):
    load = models.load_keras_model if name.endswith(".keras") else tf.saved_model.load
    logits = load(str(STORED / "exports" / name))(release_runs.IMAGES)
    expected = json.loads((STORED / "exports" / "logits.json").read_text())
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(logits, expected, atol=1e-5)


@pytest.mark.parametrize(
    "path",
    ["exports/film", "exports/film.keras", "exports/lora_noiseless.keras", "finished/own_model"],
)
def test_a_model_of_format_2_gives_the_logits_that_it_gave(path):
    load = tf.saved_model.load if path == "exports/film" else models.load_keras_model
    expected = json.loads((FORMAT_2 / "exports" / "logits.json").read_text())[Path(path).stem]
    assert np.ptp(expected) > 0.001
    np.testing.assert_allclose(load(str(FORMAT_2 / path))(release_runs.IMAGES), expected, atol=1e-5)


def test_what_leaves_an_old_run_on_private_data_is_made_safe(tmp_path, monkeypatch):
    monkeypatch.chdir(FORMAT_2)
    folder = shutil.copytree(FORMAT_2 / "finished" / "own_data", tmp_path / "runs" / "old")
    report = Report(tmp_path / "runs", drawn=False)
    assert report.column("results", "test") == [""] and "own.npz" not in report.page
    assert Report(tmp_path / "runs", owner_only=True, drawn=False).column("results", "test") != [""]
    models.export(models.ExportConfig(run_dir=folder, export_path=tmp_path / "export"))
    assert "zero-out adjacency" in (tmp_path / "export" / "privacy.txt").read_text("utf-8")

    assert launcher.run(format_2_runs.arguments("own_data", folder)) == 0
    noised = result_in(folder)["noised_scores"]["test"]
    assert float(*Report(tmp_path / "runs", drawn=False).column("results", "test")) == noised["f1"]
