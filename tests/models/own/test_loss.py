"""A user's own loss."""

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.backend import tf
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Batch
from filmfed.models.loss import check_loss
from tests.fl import small


def cross_entropy(labels, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def squared(labels, logits):
    return tf.reduce_sum(tf.square(logits - tf.one_hot(labels, 2)), 1)


def gradients_of(loss, bias=(0, 0)):
    """Of a head on one feature, for a client with two examples and a client with one."""
    classifier = Classifier(extractor=None, feature_shape=(1,), num_classes=2, own_loss=loss)
    weights = {
        "head.weight": tf.constant([[[1.0, 2]]]),
        "head.bias": tf.constant([bias], "float32"),
    }
    batch = Batch.of(np.array([[1], [2], [3]], "f4"), np.array([0, 1, 1]), np.array([2, 1]))
    return classifier.gradients(weights, tf.nest.map_structure(tf.constant, batch))


def test_a_squared_loss_has_the_gradients_worked_by_hand():
    gradients = gradients_of(squared)
    np.testing.assert_allclose(gradients.loss, [[4, 13], [34, 0]])
    np.testing.assert_allclose(gradients.summed()["head.bias"], [[4, 10], [6, 10]])
    np.testing.assert_allclose(gradients.summed()["head.weight"], [[[8, 16]], [[18, 30]]])


def test_an_empty_slot_cannot_spoil_its_client():
    gradients = gradients_of(lambda labels, logits: tf.norm(logits, axis=1))  # 0 / 0 at zero.
    np.testing.assert_allclose(gradients.summed()["head.bias"][1], np.array([1, 2]) / 5**0.5, 1e-6)


def test_a_loss_that_passed_its_check_could_still_not_mix_examples():
    mixing = gradients_of(lambda labels, logits: squared(labels, logits) / labels.shape[0])
    np.testing.assert_allclose(mixing.loss, gradients_of(squared).loss)


@pytest.mark.parametrize("route", ["always", "never"])
def test_twice_the_loss_trains_as_twice_the_rate(tmp_path, route):
    def train(name, rate, loss=None):
        settings = {"compile": route, "client_clipnorm": 1e9, "client_learning_rate": rate}
        config = small.config(tmp_path / name, total_rounds=2, **settings)
        fl.train(config, small.vectors((5, 1, 9, 3)), loss=loss)

    train("rate", 0.2)
    train("loss", 0.1, lambda *batch: 2 * cross_entropy(*batch))
    small.assert_same(*(small.weights_of(tmp_path / name) for name in ("rate", "loss")), 1e-6)


def hardest(labels, logits):
    losses = cross_entropy(labels, logits)
    least = tf.math.top_k(losses, tf.minimum(tf.size(losses), 32)).values[-1]
    return tf.where(losses >= least, losses, 0.0)


def balanced(labels, logits):
    counts = tf.reduce_sum(tf.one_hot(labels, 3), 0)
    return cross_entropy(labels, logits) / tf.gather(counts, labels)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (tf.keras.losses.SparseCategoricalCrossentropy(True), "one number for each example"),
        (lambda labels, logits: logits, "one number for each example"),
        (hardest, "depends on the rest of its batch"),
        (balanced, "depends on the rest of its batch"),
        (lambda *batch: cross_entropy(*batch) * tf.random.uniform([]), "draws at random"),
        (lambda labels, logits: tf.math.log(logits[:, 0]), "not finite"),
        (lambda labels, logits: tf.cast(labels, tf.float32), "no gradient"),
        (lambda labels, logits: np.sum(logits, 1), "failed on made-up data"),
    ],
)
def test_a_loss_that_breaks_its_contract_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        check_loss(loss, 3, multi_label=False)


def test_kerass_losses_pass_without_their_reduction():
    losses = tf.keras.losses
    single = losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")
    check_loss(single, 2, multi_label=False)
    check_loss(losses.BinaryFocalCrossentropy(from_logits=True, reduction="none"), 2, True)
    np.testing.assert_allclose(gradients_of(single).loss, gradients_of(None).loss, 1e-5)
