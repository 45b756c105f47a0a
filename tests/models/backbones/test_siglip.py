"""SigLIP's encoders, with the real weights and as a tiny network."""

import numpy as np
import pytest

from filmfed import models
from filmfed.models.backbones import siglip
from filmfed.models.backbones.backbone import load_backbone
from filmfed.models.catalog import BackboneSettings
from filmfed.models.saving.formats import write_tflite
from filmfed.models.saving.trained import TrainedModel
from filmfed.models.text_head import text_head
from tests.models.saving import test_stock_layers as stock

# `logits_per_image` of transformers 5.27.1, with `interpolate_pos_encoding`.
REFERENCE = [[-10.8604, -11.6713], [-10.8409, -11.8996]]


def test_both_encoders_give_the_logits_of_transformers():
    images = np.random.RandomState(0).randint(256, size=(2, 4, 4, 3)).repeat(16, 1).repeat(16, 2)
    settings = BackboneSettings(model_type="siglip_base", image_size=64)
    features = load_backbone(settings).features(images, {}).numpy()
    head = text_head(settings, ["SeaLake", "café_au_lait"], "A photo of a {}!")
    logits = features / np.linalg.norm(features, axis=1, keepdims=True) @ head["kernel"]
    np.testing.assert_allclose(logits + head["bias"], REFERENCE, atol=1e-3)


def one_siglip_block(layers, images, options):
    shape = {"width": 8, "depth": 1, "heads": 2, "patch": 4, "pretrained_grid": 3}
    return siglip._ImageEncoder(**siglip._BASE | shape)(layers, images)


models.register_backbone("one_siglip_block", models.BackboneEntry(f"{__name__}:one_siglip_block"))
TINY = {"model_type": "one_siglip_block", "random_weights": True, "image_size": 16}


@pytest.mark.parametrize("adaptation", ["film", "lora", "all"])
def test_each_adaptation_has_the_gradients_of_the_stock_keras_model(adaptation):
    classifier, weights = stock.moved_classifier(TINY, adaptation)
    assert stock.is_stock(stock.assert_equals_the_batched_path(classifier, weights))


def test_litert_runs_its_export_on_batches_of_any_size(tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    classifier, weights = stock.moved_classifier(TINY, "film")
    write_tflite(TrainedModel(classifier, weights, stock.NAMES, None), tmp_path / "m.tflite")
    runner = litert.Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    for images in (stock.IMAGES[:1], stock.IMAGES):
        logits = runner(images=images.astype("f4"))["logits"]
        np.testing.assert_allclose(logits, classifier.logits(weights, images), atol=1e-4)
