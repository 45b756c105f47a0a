"""Exports, opened by each format's own runtime."""

import errno
import json
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from filmfed import InputError, centralized, models
from filmfed.backend import tf
from filmfed.imagesets import from_arrays
from filmfed.models.saving import serving
from filmfed.models.saving.resizing import resized
from filmfed.models.saving.trained import load_trained
from tests.fl import small
from tests.models.backbones.test_checkpoints import checkpoint
from tests.models.tiny_backbones import BIT, RESNET

NAMES = ["cat", "Hündin", "two\nlines"]
IMAGES = small.image_arrays()["x_test"][:3] + np.float32(0.4)  # Rounding them would show.
PHOTOS = [
    np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (height, width, 3))
    for height, width in [(37, 53), (9, 7), (16, 16), (16, 41)]
]
WITHOUT_FILMFED = """
import json, sys
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

batches = list(np.load(sys.argv[1] + "/batches.npz").values())
session = onnxruntime.InferenceSession(sys.argv[1] + "/m.onnx")
interpreter = Interpreter(sys.argv[1] + "/m.tflite")
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batches[0][:1])
interpreter.invoke()
runner = Interpreter(sys.argv[1] + "/m.tflite").get_signature_runner()
logits = [
    np.concatenate([session.run(["logits"], {"images": each})[0] for each in batches]),
    np.concatenate([runner(images=each)["logits"] for each in batches]),
]
first = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
np.testing.assert_allclose(first, logits[1][:1], atol=1e-4)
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
    return trained_run(tmp_path_factory.mktemp("run"), lanczos_size=16, **BIT)


@pytest.fixture(scope="module")
def bit_exports(bit_run, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    folder = tmp_path_factory.mktemp("exports")
    for name in ("m.onnx", "m.tflite", "m.keras", "saved"):
        export(bit_run, folder / name)
    return folder


def export(run, path, **settings):
    return models.export(models.ExportConfig(run_dir=run, export_path=path, **settings))


def predict(path, data, **settings):
    return models.predict(models.PredictConfig(run_dir=path, data_path=data, **settings))


def by_pillow(pixels, size, lanczos_size):
    image = Image.fromarray(pixels)
    if lanczos_size:
        image = image.resize((lanczos_size, lanczos_size), Image.Resampling.LANCZOS)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def logits_of(run, images=IMAGES):
    trained = load_trained(run)
    assert all(np.any(value) for value in trained.weights.values())
    return trained.classifier.logits(trained.weights, images)


def logits_of_photos(run, lanczos_size):
    return logits_of(run, np.stack([by_pillow(each, 16, lanczos_size) for each in PHOTOS]))


@pytest.mark.parametrize("lanczos_size", [None, 16, 11])
def test_the_graph_resizes_as_pillow_does(lanczos_size):
    for photo in PHOTOS:
        ours = resized(tf.constant(photo[None]), 16, lanczos_size)[0].numpy()
        errors = np.abs(ours - by_pillow(photo, 16, lanczos_size))
        assert errors.max() <= 1
        assert errors.mean() < 0.02
    np.testing.assert_allclose(resized(tf.constant(IMAGES), 16, lanczos_size), IMAGES, atol=1e-4)


@pytest.mark.parametrize("family", ["bit", "vit"])
def test_onnx_and_tflite_give_the_runs_logits_without_filmfed(
    bit_run, bit_exports, tmp_path, family
):
    pytest.importorskip("ai_edge_litert")
    run, folder, lanczos_size = bit_run, bit_exports, 16
    if family == "vit":
        run = trained_run(tmp_path / "run", image_size=16, **checkpoint(tmp_path / "vit", "vit"))
        folder, lanczos_size = tmp_path, None
        export(run, folder / "m.onnx")
        export(run, folder / "m.tflite")
    np.savez(folder / "batches.npz", IMAGES, *(each[None].astype("f4") for each in PHOTOS))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_FILMFED, folder])
    logits, metadata = json.loads(printed)
    for each in logits:
        np.testing.assert_allclose(each[:3], logits_of(run), rtol=0, atol=1e-4)
        np.testing.assert_allclose(each[3:], logits_of_photos(run, lanczos_size), rtol=0, atol=1e-2)

    assert json.loads(metadata["class_names"]) == NAMES
    with zipfile.ZipFile(folder / "m.tflite") as archive:
        facts = json.loads(archive.read("model.json"))
        assert facts == {name: json.loads(metadata[name]) for name in facts}
        assert len(archive.read("labels.txt").splitlines()) == 3
        assert archive.read("privacy.txt").decode().strip() == metadata["privacy_statement"]
    assert "Privacy of the trained model: ε" in metadata["privacy_statement"]
    assert (facts["image_size"], facts["pixel_range"]) == (16, [0, 255])
    assert facts["resize_filter"] == ("lanczos" if lanczos_size else "bilinear")


def test_a_saved_model_takes_bytes_of_any_size_and_can_be_trained_on(bit_run, bit_exports):
    model = tf.saved_model.load(str(bit_exports / "saved"))
    serve = model.signatures["serving_uint8"]
    for photo, expected in zip(PHOTOS, logits_of_photos(bit_run, 16), strict=True):
        for logits in (model(photo[None]), serve(images=photo[None])["head"]):
            np.testing.assert_allclose(logits[0], expected, rtol=0, atol=1e-2)
    with tf.GradientTape() as tape:
        logits = model(IMAGES, training=True)
    np.testing.assert_allclose(logits, logits_of(bit_run), rtol=0, atol=1e-4)
    assert len(gradients := tape.gradient(logits, list(model.trainable_variables))) >= 2
    assert all(np.any(each) for each in gradients)


def test_predict_resizes_as_training_did_with_a_run_or_any_export(bit_run, bit_exports, tmp_path):
    for index, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(tmp_path / f"{index}.png")
    expected, bilinear = (softmax(logits_of_photos(bit_run, size), 1) for size in (16, None))
    assert np.abs(expected - bilinear).max() > 1e-3
    of_run = predict(bit_run, tmp_path)
    np.testing.assert_allclose(of_run.probabilities, expected, atol=1e-5)
    for name in ("m.onnx", "m.tflite", "m.keras", "saved"):
        found = predict(bit_exports / name, tmp_path)
        np.testing.assert_allclose(found.probabilities, expected, atol=1e-4, err_msg=name)
        assert found.class_names == tuple(NAMES)
        assert found.privacy_statement == of_run.privacy_statement
        assert found.guarantee.epsilon == of_run.guarantee.epsilon
    with pytest.raises(InputError, match="Leave out --restore_model_path"):
        predict(bit_exports / "m.onnx", tmp_path, restore_model_path="weights")


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "m.keras"])
def test_predict_names_an_export_that_is_missing_or_damaged(bit_exports, tmp_path, name):
    with pytest.raises(InputError, match="does not exist"):
        predict(tmp_path / name, "digits")
    (tmp_path / name).write_bytes((bit_exports / name).read_bytes()[:1000])
    with pytest.raises(InputError, match="`export`"):
        predict(tmp_path / name, "digits")


def test_quantized_weights_are_smaller_and_give_nearly_the_same_logits(tmp_path):
    run = trained_run(tmp_path / "run", **RESNET | {"width": 48})
    file = export(run, tmp_path / "m.tflite", quantize=True)
    float_bytes = sum(
        each.nbytes for each in load_trained(run).classifier.extractor.frozen.values()
    )
    assert file.stat().st_size < 0.4 * float_bytes
    np.savez(tmp_path / "data.npz", **small.image_arrays())
    ours, exact = (predict(path, tmp_path / "data.npz").probabilities for path in (file, run))
    assert exact.std(0).min() > 0.1
    np.testing.assert_allclose(ours, exact, atol=0.05)


@pytest.mark.parametrize("name", ["m.onnx", "m.keras", "saved"])
def test_only_tflite_is_quantized(tmp_path, name):
    with pytest.raises(InputError, match="only for TFLite"):
        export(tmp_path, tmp_path / name, quantize=True)


def test_a_keras_file_has_the_adapters_merged(bit_run, bit_exports):
    model = models.load_keras_model(bit_exports / "m.keras")
    assert not any("lora" in weight.name for weight in model.weights)
    np.testing.assert_allclose(model(IMAGES), logits_of(bit_run), rtol=0, atol=1e-4)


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
