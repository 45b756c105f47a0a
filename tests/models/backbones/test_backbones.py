import json
import zlib

import numpy as np
import pytest
import safetensors.numpy

from filmfed import InputError, models
from filmfed.backend import tf
from filmfed.models.backbones.backbone import Architecture, load_backbone
from filmfed.models.catalog import BackboneSettings
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.models.ops import winograd
from filmfed.models.ops.layers import Layers, convolve, convolve_patches
from tests.models.tiny_backbones import TRANSFORMER


def relative_error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.fixture(scope="module")
def reference(shared):
    return dict(np.load(shared / "reference" / "backbones.npz"))


@pytest.mark.parametrize(
    ("model_type", "key"),
    [
        ("resnet18", "resnet18"),
        ("resnet50_in1k", "resnet50"),
        ("vitb16", "vitb16"),
        ("dinov2_small", "dinov2_small"),
    ],
)
def test_pretrained_features_match_the_reference(reference, model_type, key):
    backbone = load_backbone(BackboneSettings(model_type=model_type))
    assert relative_error(backbone.features(reference["images"], {}), reference[key]) < 1e-3


def test_bit_matches_the_reference_on_synthetic_weights(reference, shared, tmp_path):
    shapes = json.loads((shared / "reference" / "bit_r50_shapes.json").read_text())
    weights = {
        name: 0.1 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        + (len(shape) == 1 and name.endswith(".weight"))
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(
        {k: v.astype("f4") for k, v in weights.items()}, tmp_path / "model.safetensors"
    )
    backbone = load_backbone(BackboneSettings(model_type="resnet50", restore_model_path=tmp_path))
    assert (
        relative_error(backbone.features(reference["images"], {}), reference["bit_r50_synthetic"])
        < 1e-3
    )


def test_the_keras_model_equals_the_tuned_path_and_trains_only_film():
    model = models.keras_backbone("resnet18", image_size=64, adaptation="film")
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype="u1")
    tuned = load_backbone(BackboneSettings(image_size=64)).features(images, {})
    assert relative_error(model(images, training=True), tuned) < 1e-4
    assert sum(weight.shape.num_elements() for weight in model.trainable_weights) == 7808


@pytest.mark.parametrize(
    ("model_type", "count"), [("resnet18", 7808), ("resnet50", 11_648), ("vitb16", 38_400)]
)
def test_film_counts_hold_at_any_image_size(model_type, count):
    outline = Architecture.chosen_by(BackboneSettings(model_type=model_type, image_size=96)).outline
    assert sum(value.size for value in outline.adapted("film").initial.values()) == count


@pytest.mark.parametrize("side", range(1, 17))
def test_small_map_convolutions_equal_direct_ones(side):
    rng = np.random.default_rng(side)
    x, kernel = (
        rng.standard_normal((3, side, side, 5), "f4"),
        rng.standard_normal((3, 3, 5, 4), "f4"),
    )
    transformed = winograd.transform_kernel(tf.constant(kernel), side)
    assert (
        relative_error(
            winograd.convolve(tf.constant(x), transformed), tf.nn.conv2d(x, kernel, 1, "SAME")
        )
        < 1e-5
    )


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_convolutions_by_patches_equal_direct_ones_with_their_gradients(side, stride):
    rng = np.random.default_rng(side)
    x, kernel = (
        tf.constant(rng.standard_normal(s, "f4")) for s in [(3, side, side, 5), (3, 3, 5, 4)]
    )

    def results(convolution):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolution(x, kernel, stride)
            loss = tf.sin(y)
        return y, *tape.gradient(loss, [x, kernel])

    for ours, direct in zip(results(convolve_patches), results(convolve), strict=True):
        assert ours.shape == direct.shape
        assert relative_error(ours, direct) < 1e-5


@pytest.mark.parametrize("adaptation", ["film", "all"])
@pytest.mark.parametrize("model_type", ["resnet50", "resnet50_in1k", TRANSFORMER["model_type"]])
def test_each_group_gets_the_gradient_that_it_would_get_alone(model_type, adaptation):
    settings = BackboneSettings(
        model_type=model_type, random_weights=True, width=4, feature_block=1, image_size=16
    )
    backbone, rng = load_backbone(settings), np.random.default_rng(0)
    classifier = Classifier(
        extractor=backbone,
        adaptation=adaptation,
        feature_shape=backbone.feature_shape,
        num_classes=3,
    )
    counts = np.array([2, 1] if adaptation == "film" else [3])
    weights = {
        name: tf.constant(value + 0.1 * rng.standard_normal((len(counts), *value.shape), "f4"))
        for name, value in classifier.initial_weights().items()
    }
    images, labels = rng.integers(256, size=(3, 16, 16, 3), dtype="u1"), np.arange(3)
    batch = Batch.of(images, labels, counts)
    gradients = classifier.gradients(weights, tf.nest.map_structure(tf.constant, batch))
    for group in range(len(counts)):
        own, mine = {name: value[group] for name, value in weights.items()}, batch.owners == group
        with tf.GradientTape() as tape:
            tape.watch(own)
            loss = classifier.loss(labels[mine], classifier.logits(own, images[mine]))
        summed, norms = gradients.summed(), gradients.group_norms()
        for name, expected in tape.gradient(loss, own).items():
            np.testing.assert_allclose(summed[name][group], expected, 1e-3, 1e-4, err_msg=name)
            np.testing.assert_allclose(norms[name][group], np.linalg.norm(expected), 1e-3, 1e-4)


def test_layer_and_group_norms_and_their_gradients_equal_kerass():
    x, weights = tf.random.stateless_normal([2, 3, 3, 8], [0, 1]) + 1, tf.range(8.0)
    layers = Layers(None, {"n.weight": tf.ones(8), "n.bias": tf.zeros(8)})
    pairs = [
        (
            lambda x: layers.layer_norm(x, "n", 1e-5),
            tf.keras.layers.LayerNormalization(epsilon=1e-5),
        ),
        (
            lambda x: layers.group_norm(x, "n", 2),
            tf.keras.layers.GroupNormalization(2, epsilon=1e-5),
        ),
    ]
    for pair in pairs:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            ours, theirs = (weights * norm(x) ** 3 for norm in pair)
        assert relative_error(ours, theirs) < 1e-4
        assert relative_error(tape.gradient(ours, x), tape.gradient(theirs, x)) < 1e-4


def test_weights_are_never_random_unless_asked_for(tmp_path):
    (tmp_path / "page.safetensors").write_text("<html>Sign in</html>")
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "other.safetensors")
    for settings, message in [
        ({"model_type": "harm_rn18"}, "no published weights"),
        ({"restore_model_path": tmp_path / "absent"}, "there is no file"),
        ({"restore_model_path": tmp_path / "page.safetensors"}, "not a whole safetensors file"),
        (
            {"restore_model_path": tmp_path / "other.safetensors"},
            "does not fit --model_type=resnet18",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            load_backbone(BackboneSettings(**settings))
