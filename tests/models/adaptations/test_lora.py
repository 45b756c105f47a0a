"""LoRA: by hand, side by side against one at a time, clipped, and merged."""

import numpy as np
import pytest

from filmfed import InputError, models
from filmfed.backend import tf
from filmfed.models.adaptations.lora import LoRA
from filmfed.models.backbones.backbone import Architecture, Backbone, load_backbone
from filmfed.models.catalog import BackboneSettings
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.models.ops.layers import Options
from filmfed.privacy.secret import Secret
from filmfed.training.means import PrivateMean
from tests.fl import small
from tests.fl.bench import Bench, images
from tests.models.tiny_backbones import RESNET, TRANSFORMER


def one_layer(layers, images, options):
    return layers.dense(255 * images[:, 0, 0, :2], "layer", 2, lora=True)


models.register_backbone("lora_one_layer", models.BackboneEntry(f"{__name__}:one_layer"))


def constant(values):
    return tf.nest.map_structure(tf.constant, values)


def test_two_clients_get_the_gradients_worked_by_hand():
    """W = 2I, so γ = 2. Both see x = (5, 0), so γxA = 6. The head is I, and the label is 0."""
    frozen = {"layer.weight": 2 * np.eye(2, dtype="f4"), "layer.bias": np.array([0, 10], "f4")}
    backbone = Backbone(Architecture("lora_one_layer", 1, Options()), frozen)
    classifier = Classifier(
        extractor=backbone, adaptation=LoRA(1, True, scale=1), feature_shape=(2,), num_classes=2
    )
    weights = {
        "layer.lora_a": np.array([[[0.6], [0.8]]] * 2, "f4"),
        "layer.lora_b": np.array([[[0, 0]], [[np.log(3) / 6, 0]]], "f4"),
        "head.weight": np.eye(2, dtype="f4")[None],
        "head.bias": np.zeros((1, 2), "f4"),
    }
    batch = Batch.of(np.array([[[[5, 0, 0]]]] * 2, "u1"), np.zeros(2), np.ones(2, int))
    gradients = classifier.gradients(*constant((weights, batch)))
    # The probabilities are (1/2, 1/2) and (3/4, 1/4).
    np.testing.assert_allclose(gradients.loss, -np.log([[1 / 2], [3 / 4]]), 1e-5)
    found = gradients.summed()
    np.testing.assert_allclose(found["layer.lora_b"], [[[-3, 3]], [[-1.5, 1.5]]], 1e-5)
    of_a = [[[0], [0]], [[2 * 5 * -0.25 * np.log(3) / 6], [0]]]
    np.testing.assert_allclose(found["layer.lora_a"], of_a, 1e-5)


def classifier_of(model_type, adaptation, seed=0):
    settings = BackboneSettings(model_type=model_type, **small.TINY_RESNET)
    backbone = load_backbone(settings)
    shape = {"feature_shape": backbone.feature_shape, "num_classes": 3}
    return Classifier(extractor=backbone, adaptation=adaptation, seed=seed, **shape)


def moved(classifier):
    rng = np.random.default_rng(0)
    return {
        name: value + 0.2 * rng.standard_normal(value.shape, "f4")
        for name, value in classifier.initial_weights().items()
    }


def test_a_is_orthonormal_follows_the_seed_and_is_sent_only_if_it_is_trained():
    frozen, other = (classifier_of("resnet18", LoRA(3), seed) for seed in (0, 1))
    first, name = frozen.adapted.constants["layer2.0.conv1.lora_a"], "layer2.0.conv1.lora_a"
    assert first.shape == (3, 3, 4, 3)
    np.testing.assert_allclose(first.reshape(36, 3).T @ first.reshape(36, 3), np.eye(3), atol=1e-6)
    assert not np.allclose(first, other.adapted.constants[name])
    assert name not in frozen.initial_weights()
    np.testing.assert_equal(classifier_of("resnet18", LoRA(3, True)).initial_weights()[name], first)
    default = Architecture.chosen_by(BackboneSettings()).outline.adapted("lora")
    assert sum(value.size for value in default.initial.values()) == 4 * 3840
    with pytest.raises(InputError, match="nothing for --adaptation=lora"):
        classifier_of("pixels", "lora").initial_weights()


@pytest.mark.parametrize(("route", "train_a"), [("never", True), ("always", False)])
def test_a_cohort_equals_its_clients_one_at_a_time(route, train_a):
    settings = RESNET | {"client_epochs_per_round": 1}
    bench = Bench(images(), adaptation="lora", lora_train_a=train_a, compile=route, **settings)
    expected = bench.one_at_a_time([0, 1, 3])
    assert all(np.abs(update).max() > 1e-7 for update in expected.values())
    for name, total in bench.total([0, 1, 3]).items():
        np.testing.assert_allclose(total, expected[name], 1e-3, 2e-7, err_msg=name)


@pytest.mark.parametrize("train_a", [False, True])
@pytest.mark.parametrize("model_type", ["resnet18", TRANSFORMER["model_type"]])
def test_dp_sgd_clips_each_examples_own_gradient(model_type, train_a):
    classifier, labels = classifier_of(model_type, LoRA(2, train_a)), np.arange(3)
    weights, pixels = constant(moved(classifier)), small.image_arrays()["x_test"][:3]
    expected = dict.fromkeys(weights, 0.0)
    for example in range(3):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            logits = classifier.logits(weights, pixels[[example]])
            loss = classifier.loss(labels[[example]], logits)
        own = tape.gradient(loss, weights)
        norm = tf.linalg.global_norm(list(own.values()))
        assert norm > 0.01
        expected = {name: expected[name] + own[name] * 0.01 / norm for name in own}
    batch = constant(Batch.of(pixels, labels, np.array([3])))
    gradients = classifier.gradients({name: w[None] for name, w in weights.items()}, batch)
    for name, total in PrivateMean(0.01, 0.0, 1, Secret(0)).summed(gradients).items():
        np.testing.assert_allclose(total[0], expected[name], 1e-3, 1e-7, err_msg=name)


@pytest.mark.parametrize(
    "model_type", ["resnet18", "resnet50", "harm_rn18", TRANSFORMER["model_type"]]
)
def test_merged_kernels_give_the_adapted_features(model_type):
    classifier, pixels = classifier_of(model_type, "lora"), small.image_arrays()["x_test"][:2]
    backbone, weights = classifier.extractor, moved(classifier)
    merged = backbone.merged(*classifier.adapted.split(weights))
    assert len(merged) == len(backbone.frozen)
    expected = classifier.features(constant(weights), pixels)
    assert np.abs(expected - backbone.features(pixels, {})).max() > 0.01
    features = Backbone(backbone.architecture, merged).features(pixels, {})
    np.testing.assert_allclose(features, expected, 1e-4, 1e-4)
