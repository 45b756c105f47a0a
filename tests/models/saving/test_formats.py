"""Exports, opened by each format's own runtime."""

import errno
import json
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from filmfed import InputError, centralized, models
from filmfed.imagesets import from_arrays
from filmfed.models.saving import serving
from filmfed.models.saving.trained import load_trained
from tests.fl import small
from tests.models.backbones.test_checkpoints import checkpoint
from tests.models.tiny_backbones import BIT

NAMES = ["cat", "Hündin", "two\nlines"]
IMAGES = small.image_arrays()["x_test"][:3]
WITHOUT_FILMFED = """
import json, sys
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

images = np.load(sys.argv[1] + "/images.npy")
session = onnxruntime.InferenceSession(sys.argv[1] + "/m.onnx")
runner = Interpreter(sys.argv[1] + "/m.tflite").get_signature_runner()
logits = [session.run(["logits"], {"images": images})[0], runner(images=images)["logits"]]
assert not {"filmfed", "tensorflow"} & set(sys.modules)
print(json.dumps([np.array(logits).tolist(), session.get_modelmeta().custom_metadata_map]))
"""


def trained_run(folder, **settings):
    data = from_arrays(small.image_arrays() | {"class_names": np.array(NAMES)})
    steps = {"epochs": 3, "batch_size": 18, "learning_rate": 0.1, "noise_multiplier": 0.5}
    config = centralized.TrainConfig(
        output_dir=folder, adaptation="lora", accountant="rdp", noise_seed=0, **steps, **settings
    )
    centralized.train(config, data)
    return folder


@pytest.fixture(scope="module")
def bit_run(tmp_path_factory):
    return trained_run(tmp_path_factory.mktemp("run"), **BIT)


def export(run, path):
    return models.export(models.ExportConfig(run_dir=run, export_path=path))


def logits_of(run):
    trained = load_trained(run)
    assert all(np.any(value) for value in trained.weights.values())
    return trained.classifier.logits(trained.weights, IMAGES)


@pytest.mark.parametrize("family", ["bit", "vit"])
def test_onnx_and_tflite_give_the_runs_logits_without_filmfed(bit_run, tmp_path, family):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    run = bit_run
    if family == "vit":
        run = trained_run(tmp_path / "run", image_size=16, **checkpoint(tmp_path / "vit", "vit"))
    export(run, tmp_path / "m.onnx")
    export(run, tmp_path / "m.tflite")
    np.save(tmp_path / "images.npy", IMAGES.astype("f4"))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_FILMFED, tmp_path])
    logits, metadata = json.loads(printed)
    np.testing.assert_allclose(logits, [logits_of(run)] * 2, rtol=0, atol=1e-4)

    assert json.loads(metadata["class_names"]) == NAMES
    with zipfile.ZipFile(tmp_path / "m.tflite") as archive:
        assert json.loads(archive.read("model.json"))["class_names"] == NAMES
        assert len(archive.read("labels.txt").splitlines()) == 3
        assert archive.read("privacy.txt").decode().strip() == metadata["privacy_statement"]
    assert "Privacy of the trained model: ε" in metadata["privacy_statement"]


def test_a_keras_file_has_the_adapters_merged(bit_run, tmp_path):
    model = models.load_keras_model(export(bit_run, tmp_path / "m.keras"))
    assert not any("lora" in weight.name for weight in model.weights)
    np.testing.assert_allclose(model(IMAGES.astype("f4")), logits_of(bit_run), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["m.h5", "m.PT", "m.mlpackage", "m.onx", "m.tflight", "m.xyz"])
def test_another_format_or_a_misspelt_one_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"does not write .* \.keras, \.tflite or \.onnx"):
        export(tmp_path, tmp_path / name)


@pytest.mark.parametrize("name", ["saved", "model.v1", "eps=0.5", "my.model", "model.tf", "m.pb/"])
def test_a_folders_name_may_have_a_dot(name):
    assert serving._format_of(name) == serving._FOLDER


@pytest.mark.parametrize("name", ["m.keras", "saved"])
def test_a_full_disk_is_one_error_and_leaves_nothing(bit_run, tmp_path, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=name) as caught:
            export(bit_run, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())
