"""A finished run predicts and exports the model that it scored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from filmfed import InputError, fl, models
from filmfed.backend import tf
from filmfed.imagesets import from_arrays
from filmfed.models.saving.trained import load_trained
from tests.fl import small
from tests.models.tiny_backbones import RESNET
from tests.stored.release_runs import IMAGES

STORED = Path(__file__).resolve().parents[2] / "stored"


class Pooler(tf.Module):
    """Has SimCLRv2's calling convention."""

    def __init__(self):
        self.gain = tf.Variable(5.0)

    @tf.function
    def __call__(self, images, trainable):
        return {"final_avg_pool": self.gain * tf.reduce_mean(images, [1, 2]), "other": images}


def hub_settings(folder):
    module = Pooler()
    module.__call__.get_concrete_function(tf.TensorSpec([None, 16, 16, 3]), trainable=False)
    tf.saved_model.save(module, str(folder))
    return {"model_type": "hub", "restore_model_path": str(folder), "image_size": 16}


@pytest.mark.parametrize("kind", ["film", "hub"])
def test_predictions_and_exports_agree_with_the_run(tmp_path, kind):
    arrays, data, run = small.image_arrays(), str(tmp_path / "data.npz"), str(tmp_path / "run")
    np.savez(data, **arrays)
    settings = RESNET | {"adaptation": "film"}
    if kind == "hub":
        settings = hub_settings(tmp_path / "hub") | {"algorithm": "closed_form"}
    budget = {"noise_multiplier": 0.1, "accountant": "rdp"}
    result = fl.train(small.config(run, data_path=data, **budget, **settings))

    probabilities = models.predict(models.PredictConfig(run_dir=run, data_path=data)).probabilities
    loss = -np.log(probabilities[np.arange(30), arrays["y_test"]]).mean()
    assert loss == pytest.approx(result["test"]["loss"], rel=1e-3)
    assert probabilities.std(0).min() > 1e-4

    folder = models.export(models.ExportConfig(run_dir=run, export_path=tmp_path / "saved"))
    assert "Privacy of the trained model: ε" in (folder / "privacy.txt").read_text("utf-8")
    exported = [tf.saved_model.load(str(folder))]
    if kind == "film":
        file = models.export(models.ExportConfig(run_dir=run, export_path=tmp_path / "m.keras"))
        exported.append(models.load_keras_model(file))
        assert "for each user" in exported[-1].get_layer("head").privacy_statement
    for model in exported:
        logits = model(arrays["x_test"].astype("f4"))
        np.testing.assert_allclose(tf.nn.softmax(logits), probabilities, atol=1e-4)
    served = exported[0].signatures["serving_default"](images=arrays["x_test"].astype("f4"))
    np.testing.assert_allclose(tf.nn.softmax(served["head"]), probabilities, atol=1e-4)
    with pytest.raises(InputError, match="exists already"):
        models.export(models.ExportConfig(run_dir=run, export_path=folder))


@pytest.mark.parametrize("name", ["film", "film.keras", "film.onnx", "film.tflite"])
def test_predict_takes_an_export_of_format_2(tmp_path, name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    for index, pixels in enumerate(IMAGES):
        Image.fromarray(pixels.astype("u1")).save(tmp_path / f"{index}.png")
    exports = STORED / "format_2" / "exports"
    found = models.predict(models.PredictConfig(run_dir=exports / name, data_path=tmp_path))
    logits = json.loads((exports / "logits.json").read_text())["film"]
    np.testing.assert_allclose(found.probabilities, softmax(logits, 1), atol=1e-5)
    assert "ε = 8 at" in found.privacy_statement


def test_an_export_that_does_not_name_its_task_is_refused():
    config = models.PredictConfig(run_dir=STORED / "format_1/exports/film", data_path="digits")
    with pytest.raises(InputError, match="one label or several"):
        models.predict(config)


def test_an_old_run_has_its_lanczos_size_from_its_flags(tmp_path):
    run = shutil.copytree(STORED / "format_2/finished/film", tmp_path / "run")
    assert load_trained(run).lanczos_size is None
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"lanczos_size": 8}))
    assert load_trained(run).lanczos_size == 8


def test_a_hub_model_of_another_size_or_none_at_all_is_named(tmp_path):
    data = from_arrays(small.image_arrays())
    settings = hub_settings(tmp_path / "hub")
    with pytest.raises(InputError, match="Set --image_size"):
        fl.train(small.config(tmp_path / "run", **settings | {"image_size": 32}), data)
    with pytest.raises(InputError, match="Cannot load"):
        fl.train(
            small.config(tmp_path / "run", **settings | {"restore_model_path": str(tmp_path)}), data
        )


def test_a_model_built_on_a_backbone_is_saved_and_loaded_whole(tmp_path):
    backbone = models.keras_backbone(adaptation="film", **RESNET)
    model = tf.keras.Sequential([tf.keras.Input([16, 16, 3]), backbone, tf.keras.layers.Dense(2)])
    model.save(tmp_path / "own.keras")
    images = small.image_arrays()["x_test"].astype("f4")
    assert np.ptp(model(images)) > 1e-3
    np.testing.assert_array_equal(
        models.load_keras_model(tmp_path / "own.keras")(images), model(images)
    )
    (tmp_path / "cut.keras").write_bytes((tmp_path / "own.keras").read_bytes()[:1000])
    with pytest.raises(InputError, match="not a whole"):
        models.load_keras_model(tmp_path / "cut.keras")
