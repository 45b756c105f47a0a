"""Keras models of stock layers: against the batched path, and in a process without filmfed."""

import dataclasses
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from filmfed import models
from filmfed.backend import tf
from filmfed.imagesets.pixels import resized
from filmfed.models.backbones.backbone import load_backbone
from filmfed.models.backbones.mobilenet import _BLOCKS, _inverted_residual
from filmfed.models.catalog import BackboneSettings
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.gradients import Batch
from filmfed.models.saving.formats import write_keras
from filmfed.models.saving.keras_models import classifier_model, trainable_model
from filmfed.models.saving.trained import TrainedModel
from tests.models.own.test_adaptations import Offsets, Shifts
from tests.models.tiny_backbones import BIT, RESNET, TRANSFORMER

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(256, size=(3, 16, 16, 3), dtype="u1"), np.arange(3)
PHOTOS = [RNG.integers(256, size=(*shape, 3), dtype="u1") for shape in [(37, 53), (9, 16)]]
NAMES = ("cat", "Hündin", "two\nlines")
WITHOUT_FILMFED = """
import json, sys
import keras, numpy as np

batches = np.load(sys.argv[1]).values()
loaded = [keras.saving.load_model(path) for path in sys.argv[2:]]
print(json.dumps([[model(x).numpy().tolist() for x in batches] for model in loaded]))
assert "filmfed" not in sys.modules
"""


def one_mobile_block(layers, images, options):
    x = layers.conv_bn(images, ("stem", "bn"), 4, 1, stride=2)
    block = _BLOCKS["blocks.2.0"]._replace(widened=6, squeezed=2, filters=4)
    return tf.reduce_mean(_inverted_residual(layers, x, "block", block), [1, 2])


def sorts_its_features(layers, images, options):
    x = layers.conv_bn(images, ("conv", "bn"), 4, 3, film=True)
    return tf.sort(tf.reduce_mean(x, [1, 2]))


def registered(network):
    name = network.__name__
    models.register_backbone(name, models.BackboneEntry(f"{__name__}:{name}"))
    return RESNET | {"model_type": name}


MOBILE, SORTING = registered(one_mobile_block), registered(sorts_its_features)
HARMONIC = RESNET | {"model_type": "harm_rn18"}


def moved_classifier(settings, adaptation, **head):
    """Returns a classifier whose frozen and trained weights are all away from their start."""
    rng = np.random.default_rng(1)

    def moved(weights):
        return {n: w + rng.uniform(0, 0.1, w.shape).astype("f4") for n, w in weights.items()}

    backbone = load_backbone(BackboneSettings(**settings))
    backbone = type(backbone)(backbone.architecture, moved(backbone.weights()))
    shapes = {"feature_shape": backbone.feature_shape, "num_classes": 3}
    classifier = Classifier(extractor=backbone, adaptation=adaptation, **shapes, **head)
    return classifier, moved(classifier.initial_weights())


def export(path, settings=TRANSFORMER, adaptation="lora"):
    write_keras(TrainedModel(*moved_classifier(settings, adaptation), NAMES, None), path)


def expected_logits(settings=TRANSFORMER, adaptation="lora"):
    """Returns those of `IMAGES`, and then that of the first photo."""
    classifier, weights = moved_classifier(settings, adaptation)
    return classifier.logits(weights, np.stack([*IMAGES, resized(Image.fromarray(PHOTOS[0]), 16)]))


def assert_opens(path, *case):
    model = models.load_keras_model(path)
    logits = np.concatenate([model(IMAGES), model(PHOTOS[0][None])])
    np.testing.assert_allclose(logits, expected_logits(*case), atol=1e-3)
    head = model.get_layer("head")
    with zipfile.ZipFile(path) as archive:
        assert tuple(json.loads(archive.read("model.json"))["class_names"]) == NAMES
        assert archive.read("privacy.txt").decode().strip() == head.privacy_statement
    assert head.class_names == NAMES


def is_stock(model):
    return all(type(layer).__module__.startswith(("keras", "tf_keras")) for layer in model.layers)


def assert_equals_the_batched_path(classifier, weights):
    model, variables = trainable_model(classifier, weights)
    assert {*map(id, variables.values())} == {*map(id, model.trainable_weights)}
    with tf.GradientTape() as tape:
        logits = model(IMAGES.astype("f4"), training=True)
        loss = classifier.loss(LABELS, logits)
    np.testing.assert_allclose(logits, classifier.logits(weights, IMAGES), 1e-4, 1e-5)
    batch = tf.nest.map_structure(tf.constant, Batch.of(IMAGES, LABELS, np.array([3])))
    expected = classifier.gradients({n: tf.constant(w[None]) for n, w in weights.items()}, batch)
    expected, found = expected.summed(), tape.gradient(loss, variables)
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        tolerance = 1e-3 * np.abs(gradient).max() + 1e-6
        np.testing.assert_allclose(np.ravel(found[name]), np.ravel(gradient), 0, tolerance, name)
    return model


@pytest.mark.parametrize("adaptation", ["film", "lora", "all"])
@pytest.mark.parametrize(
    "settings", [RESNET, BIT, TRANSFORMER, MOBILE], ids=lambda each: each["model_type"]
)
def test_logits_and_gradients_equal_the_batched_paths(settings, adaptation):
    assert is_stock(assert_equals_the_batched_path(*moved_classifier(settings, adaptation)))


@pytest.mark.parametrize(
    ("settings", "adaptation", "head"),
    [
        (HARMONIC, "all", {"normalization": Normalization("l2", offset=np.arange(4) / 9)}),
        (RESNET, Offsets(), {"hidden_units": 5}),
        (RESNET, Shifts(), {}),
        ({"model_type": "dct"}, "head", {"cnn": True, "normalization": Normalization("group", 3)}),
        ({"model_type": "scatternet"}, "head", {}),
    ],
)
def test_so_do_those_of_fixed_filters_other_heads_and_own_adaptations(settings, adaptation, head):
    classifier, weights = moved_classifier(settings | {"image_size": 16}, adaptation, **head)
    assert is_stock(assert_equals_the_batched_path(classifier, weights))


def test_fit_moves_only_film_and_the_summary_names_the_layers(capsys):
    backbone = models.keras_backbone(adaptation="film", **RESNET)
    backbone.summary(line_length=160)
    assert "layer1.0.conv1 (Conv2D)" in capsys.readouterr().out
    model = tf.keras.Sequential([tf.keras.Input([16, 16, 3]), backbone])
    model.compile("sgd", "mse")
    before = [weight.numpy() for weight in backbone.weights]
    model.fit(IMAGES.astype("f4"), np.ones((3, 4), "f4"), verbose=0)
    pairs = zip(backbone.weights, before, strict=True)
    moved = [id(weight) for weight, old in pairs if np.any(weight.numpy() != old)]
    assert len(moved) == 6
    assert set(moved) == set(map(id, backbone.trainable_weights))


def test_an_operation_that_keras_lacks_leaves_the_backbone_one_layer(tmp_path):
    classifier, weights = moved_classifier(SORTING, "film")
    assert not is_stock(assert_equals_the_batched_path(classifier, weights))
    assert len(models.keras_backbone(adaptation="film", **SORTING).trainable_weights) == 2
    export(tmp_path / "m.keras", SORTING, "film")
    assert_opens(tmp_path / "m.keras", SORTING, "film")


@pytest.mark.parametrize("lanczos_size", [None, 16, 24])
def test_an_export_sees_the_pixels_that_training_saw(lanczos_size):
    pixels = load_backbone(BackboneSettings(model_type="pixels", image_size=16))
    shapes = {"feature_shape": pixels.feature_shape, "num_classes": 16 * 16 * 3}
    classifier = Classifier(extractor=pixels, **shapes)
    weights = classifier.initial_weights() | {"head.weight": np.eye(16 * 16 * 3, dtype="f4")}
    trained = TrainedModel(classifier, weights, NAMES, None)
    model = classifier_model(dataclasses.replace(trained, lanczos_size=lanczos_size))
    for photo in PHOTOS:
        image = Image.fromarray(photo)
        if lanczos_size:
            image = image.resize((lanczos_size,) * 2, Image.Resampling.LANCZOS)
        expected = classifier.logits(weights, resized(image, 16)[None])
        levels = np.abs(model(photo[None]) - expected) * 0.225 * 255
        assert levels.max() < 1.1
        assert levels.mean() < 0.02
    prepared = IMAGES.astype("f4") * 0.9
    np.testing.assert_allclose(model(prepared), classifier.logits(weights, prepared), atol=1e-5)


def test_exports_load_in_a_process_without_filmfed(tmp_path):
    np.savez(tmp_path / "batches.npz", IMAGES.astype("f4"), PHOTOS[0][None])
    cases = [(RESNET, "film"), (BIT, "all"), (TRANSFORMER, "lora")]
    paths = [tmp_path / f"{adaptation}.keras" for _, adaptation in cases]
    for path, case in zip(paths, cases, strict=True):
        export(path, *case)
    command = [sys.executable, "-c", WITHOUT_FILMFED, tmp_path / "batches.npz", *paths]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    for batches, case in zip(json.loads(printed), cases, strict=True):
        np.testing.assert_allclose(np.concatenate(batches), expected_logits(*case), atol=1e-3)
