"""A user's own Keras model, under whichever Keras `tf.keras` is."""

import pickle

import numpy as np
import pytest

from filmfed import InputError, models
from filmfed.backend import tf
from filmfed.models.gradients import Batch
from filmfed.models.parts import ModelParts
from tests.fl import small
from tests.models.own.tasks import IMAGES, task_of, train
from tests.models.tiny_backbones import RESNET

keras = tf.keras


class Doubled(keras.layers.Layer):
    """Not registered, and with a gradient of its own: twice the true one."""

    def call(self, x):
        return tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: 2 * upstream))(x)


class Centred(keras.layers.Layer):
    def call(self, x):
        return x - tf.reduce_mean(x, 0)


class Counting(keras.layers.Layer):
    def build(self, shape):
        self.seen = self.add_weight(name="seen", shape=(), initializer="zeros", trainable=False)

    def call(self, x):
        self.seen.assign_add(1.0)
        return x


class AlwaysDropping(keras.layers.Dropout):
    def call(self, x, training=None):
        return super().call(x, training=True)


def network(*middle, outputs=small.CLASSES, **last):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(4, 3, activation="tanh", trainable=False),
            keras.layers.BatchNormalization(),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dropout(0.5),
            *middle,
            keras.layers.Dense(outputs, **last),
        ]
    )


def sequence_model(unroll=True):
    rows = [
        keras.Input((16, 16, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Reshape((2, -1)),
    ]
    return keras.Sequential([*rows, keras.layers.SimpleRNN(3, unroll=unroll)])


def built_on_a_backbone():
    backbone = models.keras_backbone(adaptation="film", **RESNET)
    return keras.Sequential([keras.Input((16, 16, 3)), backbone, keras.layers.Dense(3)])


@pytest.mark.parametrize("build", [lambda: network(Doubled()), sequence_model, built_on_a_backbone])
def test_a_pickled_model_has_kerass_gradients_of_its_trainable_variables(build):
    model, labels = build(), np.arange(3)
    classifier = task_of(pickle.loads(pickle.dumps(ModelParts(model=model)))).classifier
    with tf.GradientTape() as tape:
        loss = classifier.loss(labels, model(IMAGES[:3].astype("f4"), training=False))
    expected = tape.gradient(loss, model.trainable_weights)
    weights = {name: tf.constant(w[None]) for name, w in classifier.initial_weights().items()}
    batch = tf.nest.map_structure(tf.constant, Batch.of(IMAGES[:3], labels, np.array([3])))
    found = classifier.gradients(weights, batch).summed()
    for name, gradient in zip(weights, expected, strict=True):
        assert np.any(gradient)
        np.testing.assert_allclose(found[name][0], gradient, atol=1e-5)


def test_a_model_trains_alike_on_both_routes_is_unchanged_and_comes_back(tmp_path):
    model = network(Doubled())
    before = model.get_weights()
    results = {
        route: train(tmp_path / route, model=model, compile=route) for route in ("always", "never")
    }
    run = tmp_path / "never"
    small.assert_same(small.weights_of(tmp_path / "always"), small.weights_of(run), 1e-5)
    np.testing.assert_equal(model.get_weights(), before)

    trained = models.load_keras_model(run)
    for variable, value in zip(model.trainable_weights, trained.trainable_weights, strict=True):
        assert not np.array_equal(variable.numpy(), value.numpy())
        variable.assign(value.numpy())
    images, labels = IMAGES.astype("f4"), small.image_arrays()["y_test"]
    logits = model(images)
    loss = np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    assert loss == pytest.approx(results["never"]["test"]["loss"], rel=1e-4)

    file, folder = (
        models.export(models.ExportConfig(run_dir=run, export_path=tmp_path / name))
        for name in ("m.keras", "saved")
    )
    for loaded in (trained, models.load_keras_model(file), tf.saved_model.load(str(folder))):
        np.testing.assert_allclose(loaded(images), logits, atol=1e-5)
    np.savez(tmp_path / "data.npz", **small.image_arrays())
    found = models.predict(models.PredictConfig(run_dir=run, data_path=tmp_path / "data.npz"))
    np.testing.assert_allclose(found.probabilities, tf.nn.softmax(logits), atol=1e-5)


def test_a_backbone_gets_a_head_and_its_features_are_cached_if_it_is_frozen(tmp_path):
    backbone = network(outputs=5)
    trained = task_of(ModelParts(backbone=backbone), adaptation="film").classifier
    shapes = [value.shape for value in trained.initial_weights().values()]
    assert shapes == [(3,), (5, 3), (4,), (4,), (4, 5), (5,)]
    assert task_of(ModelParts(backbone=backbone), adaptation="head").classifier.extractor is None
    backbone.trainable = False
    assert task_of(ModelParts(backbone=backbone), adaptation="film").classifier.extractor is None

    train(tmp_path, backbone=backbone)
    head, images = small.weights_of(tmp_path), IMAGES.astype("f4")
    expected = backbone(images) @ head["head.weight"] + head["head.bias"]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(models.load_keras_model(tmp_path)(images), expected, atol=1e-5)


def test_the_fingerprint_follows_operations_weights_and_the_choice_but_not_names():
    def fingerprint(model):
        return ModelParts(model=model).named()["model"].fingerprint

    moved, chosen = network(), network()
    moved.set_weights([moved.get_weights()[0] + 1e-3, *moved.get_weights()[1:]])
    chosen.layers[2].trainable = False
    others = [moved, chosen, network(keras.layers.ReLU()), network(Doubled())]
    assert fingerprint(network()) == fingerprint(network())
    assert len({fingerprint(model) for model in [network(), *others]}) == 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: network(Centred()), "depend on the rest of its batch"),
        (lambda: network(Centred(), kernel_initializer="zeros"), "depend on the rest of its batch"),
        (lambda: network(Counting()), "keeps state"),
        (lambda: network(AlwaysDropping(0.5)), "keeps state, draws at random"),
        (lambda: network(activation="softmax"), "Take off its softmax"),
        (lambda: sequence_model(unroll=False), "unroll=True"),
        (lambda: network(outputs=4), "the data has 3 classes"),
        (lambda: keras.Sequential([keras.layers.Dense(3)]), "square RGB images of a fixed size"),
        (lambda: "resnet18", "must be a Keras model"),
    ],
)
def test_a_model_that_breaks_its_contract_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        task_of(ModelParts(model=build()))
