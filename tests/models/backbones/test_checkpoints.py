"""Hugging Face checkpoints by name."""

import gzip
import json

import numpy as np
import pytest
import safetensors.numpy

from filmfed import InputError, models
from filmfed.models.backbones.backbone import Architecture, load_backbone
from filmfed.models.catalog import BackboneSettings
from tests.models.backbones import references

RECORDED = json.loads(gzip.decompress(references.FILE.read_bytes()))


def checkpoint(folder, family, weights=True, **changes):
    """Settings for a folder as its library saves it."""
    recorded = RECORDED[family]
    folder.mkdir(exist_ok=True)
    for name, config in recorded["configs"].items():
        (folder / name).write_text(json.dumps(config | changes))
    tensors = references.seeded_weights(recorded["shapes"] if weights else {})
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return {"model_type": f"owner/{family}", "restore_model_path": folder}


@pytest.mark.parametrize("family", RECORDED)
def test_each_family_matches_its_own_library(tmp_path, family):
    settings = BackboneSettings(image_size=references.SIDE, **checkpoint(tmp_path, family))
    expected = np.array(RECORDED[family]["features"])
    tolerance = 1e-4 * min(1, np.abs(expected).max())
    assert np.abs(expected[0] - expected[1]).max() > 20 * tolerance
    features = load_backbone(settings).features(references.IMAGES, {})
    np.testing.assert_allclose(features, expected, rtol=0, atol=tolerance)


def test_a_downloaded_checkpoint_equals_its_row_of_the_table():
    by_name, by_row = (
        load_backbone(BackboneSettings(model_type=name, feature_block=2))
        for name in ("timm/resnet18.a1_in1k", "resnet18")
    )
    assert by_name.image_size == 224
    images = references.IMAGES
    np.testing.assert_allclose(by_name.features(images, {}), by_row.features(images, {}), atol=1e-5)


def test_other_configs_for_the_same_weights_are_another_backbone(tmp_path):
    first, second = (
        load_backbone(BackboneSettings(**checkpoint(tmp_path, "vit", num_attention_heads=heads)))
        for heads in (3, 2)
    )
    assert first.image_size == 32
    assert first.fingerprint != second.fingerprint


def test_a_saved_keras_model_needs_no_configs(tmp_path):
    settings = checkpoint(tmp_path / "clip", "clip")
    model = models.keras_backbone(adaptation="lora", lora_rank=2, image_size=48, **settings)
    assert [tuple(weight.shape) for weight in model.trainable_weights] == [(2, 12)] * 4
    model.save(tmp_path / "clip.keras")
    (tmp_path / "clip").rename(tmp_path / "gone")
    features = models.load_keras_model(tmp_path / "clip.keras")(references.IMAGES.astype("f4"))
    np.testing.assert_allclose(features, RECORDED["clip"]["features"], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("vit", {"model_type": "swin"}, "family swin.* vit, dinov2, clip.* mobilenetv3_small_100"),
        ("resnet34", {"architecture": "resnet34d"}, "family resnet34d"),
        ("dinov2", {"use_swiglu_ffn": True}, "only with use_swiglu_ffn=False"),
        ("vit", {"hidden_act": "relu"}, "has hidden_act=relu"),
        ("vit", {"patch_size": None}, "Cannot make sense"),
        ("vit", {"num_hidden_layers": 10**9}, "1000000000 is not a whole number from 1 to 100"),
        ("vit", {"num_attention_heads": 5}, "5 heads do not divide a width of 12"),
        ("resnet", {"depths": [2, 2]}, "Cannot make sense"),
        (
            "vit_tiny_patch16_224",
            {"model_args": {"global_pool": "avg"}},
            "only with global_pool=token",
        ),
    ],
)
def test_another_family_is_refused_with_a_list_of_ours(tmp_path, family, changes, message):
    settings = BackboneSettings(**checkpoint(tmp_path, family, weights=False, **changes))
    with pytest.raises(InputError, match=message):
        Architecture.chosen_by(settings)


@pytest.mark.parametrize("name", ["resnet34", "../weights", "a/b/c", "https://huggingface.co/a/b"])
def test_a_name_that_is_no_repository_is_refused_at_once(name):
    with pytest.raises(InputError, match="OWNER/NAME"):
        BackboneSettings(model_type=name)
