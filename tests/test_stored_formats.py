"""What users stored with format version 1 opens in every later version. Never rewrite `stored/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from filmfed import imagesets, models
from filmfed.flags import launcher

STORED = Path(__file__).parent / "stored" / "format_1"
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
    assert launcher.run([command, *flags.split(), f"--{length}=4", f"--output_dir={folder}"]) == 0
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
