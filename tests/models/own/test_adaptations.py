"""A user's own adaptation, and a user's own extractor."""

import numpy as np
import pytest

from filmfed import InputError, models
from filmfed.backend import tf
from filmfed.models.parts import ModelParts
from tests.fl import small
from tests.models.own.tasks import IMAGES, task_of, train
from tests.models.tiny_backbones import RESNET


class Shifts(models.Adaptation):
    """Adds an offset after each norm. At the norms that FiLM trains, that is FiLM's offset."""

    def initial(self, sites, frozen, seed):
        norms = [site.name for site in sites.values() if site.kind == "norm"]
        return {f"{name}.shift": np.zeros_like(frozen[f"{name}.bias"]) for name in norms}

    def apply(self, site, x, frozen_output, own):
        return frozen_output + own["shift"][:, None, None]


class Offsets(models.Adaptation):
    def initial(self, sites, frozen, seed):
        return {name: frozen[name] for name in frozen if name.endswith(".bias")}


def test_added_weights_train_as_the_offsets_that_they_equal_and_are_stored_whole(tmp_path):
    train(tmp_path / "added", own_adaptation=Shifts(), **RESNET)
    train(tmp_path / "replaced", own_adaptation=Offsets(), **RESNET)
    added, replaced = (small.weights_of(tmp_path / name) for name in ("added", "replaced"))
    assert np.abs(added["bn1.shift"]).max() > 1e-5
    np.testing.assert_allclose(added["bn1.shift"], replaced["bn1.bias"], atol=1e-7)

    classifier = task_of(ModelParts(adaptation=Shifts()), **RESNET).classifier
    expected = classifier.logits({n: added[n] for n in classifier.initial_weights()}, IMAGES)
    logits = models.load_keras_model(tmp_path / "added")(IMAGES.astype("f4"))
    np.testing.assert_allclose(logits, expected, atol=1e-6)


class FirstImagesShift(Shifts):
    def apply(self, site, x, frozen_output, own):
        return frozen_output + own["shift"][0]


class ByBatchMean(Shifts):
    """Harmless while its weights are zero."""

    def apply(self, site, x, frozen_output, own):
        return frozen_output + own["shift"][:, None, None] * tf.reduce_mean(x, 0)


class Misshapen(Shifts):
    def apply(self, site, x, frozen_output, own):
        return own["shift"]


class Homeless(Shifts):
    def initial(self, sites, frozen, seed):
        return {"prompt": np.zeros(3)}


@pytest.mark.parametrize(
    ("adaptation", "message"),
    [
        (FirstImagesShift(), "depend on the rest of its batch"),
        (ByBatchMean(), "depend on the rest of its batch"),
        (Misshapen(), "The adaptation failed on made-up data"),
        (Homeless(), "prompt belongs to no layer"),
        ("film", "belongs in the config"),
    ],
)
def test_an_adaptation_that_breaks_its_contract_is_refused(adaptation, message):
    with pytest.raises(InputError, match=message):
        task_of(ModelParts(adaptation=adaptation), **RESNET)


class MeanColour(models.Extractor):
    image_size, feature_shape, fingerprint = 16, (3,), "mean colour"

    def features(self, images, adapted, adapters=None):
        return tf.reduce_mean(tf.cast(images, tf.float32), [1, 2]) / 255


def test_an_extractor_needs_only_its_features(tmp_path):
    train(tmp_path, backbone=MeanColour())
    head = small.weights_of(tmp_path)
    expected = IMAGES.mean((1, 2)) / 255 @ head["head.weight"] + head["head.bias"]
    assert np.ptp(expected) > 0.01
    logits = models.load_keras_model(tmp_path)(IMAGES.astype("f4"))
    np.testing.assert_allclose(logits, expected, atol=1e-6)
