"""The tests that use Keras, once more in a process whose `tf.keras` is tf-keras."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from filmfed import models
from tests.models.saving import test_stock_layers as stock
from tests.stored import release_runs

ROOT = Path(__file__).resolve().parents[1]
EXPORTS = ROOT / "tests/stored/format_1/exports"
UNDER_TF_KERAS = """
import sys, pytest
from filmfed import models
from filmfed.backend import tf
from tests.models.saving import test_stock_layers as stock
models.load_keras_model(sys.argv[1]).save(sys.argv[2])
stock.assert_opens(sys.argv[1] + ".stock.keras")
stock.export(sys.argv[2] + ".stock.keras")
assert tf.keras.Model.__module__.startswith("tf_keras")
sys.exit(pytest.main(sys.argv[3:]))
"""


def test_tf_keras_passes_the_same_tests_and_each_keras_opens_the_others_files(tmp_path):
    ours, theirs = tmp_path / "3.keras", tmp_path / "2.keras"
    models.load_keras_model(EXPORTS / "film.keras").save(ours)
    stock.export(f"{ours}.stock.keras")
    tests = [
        "tests/centralized/keras_loop/test_keras_optimizer.py",
        "-k",
        "not (side_effect or operation or generator or inner or cannot_be_replaced)",  # No layers.
        "tests/fl/tff_bridge/test_equivalence.py::test_rounds_equal_tffs_unweighted_fed_avg_on_a_keras_model",
        "tests/models/own/test_keras_models.py::test_a_model_trains_alike_on_both_routes_is_unchanged_and_comes_back",
        "tests/models/saving/test_serving.py::test_predictions_and_exports_agree_with_the_run",
        "tests/models/saving/test_serving.py::test_a_model_built_on_a_backbone_is_saved_and_loaded_whole",
        "tests/models/saving/test_stock_layers.py::test_fit_moves_only_film_and_the_summary_names_the_layers",
        "tests/test_stored_formats.py::test_an_export_gives_the_logits_that_it_gave",
    ]
    subprocess.run(
        [
            sys.executable,
            "-c",
            UNDER_TF_KERAS,
            ours,
            theirs,
            f"--basetemp={tmp_path}/inner",
            *tests,
        ],
        env=os.environ | {"TF_USE_LEGACY_KERAS": "1"},
        cwd=ROOT,
        check=True,
    )
    expected = json.loads((EXPORTS / "logits.json").read_text())
    logits = models.load_keras_model(theirs)(release_runs.IMAGES)
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    stock.assert_opens(f"{theirs}.stock.keras")
