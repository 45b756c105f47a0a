import numpy as np
import pytest
from PIL import Image

from filmfed import centralized, fl
from filmfed.errors import InputError
from filmfed.imagesets import pixels, soundness
from filmfed.imagesets.soundness import check_images
from tests.imagesets.samples import load, write_images

NAMES = [
    f"{split}/u{user}/{label}/0.png"
    for split in ("train", "test")
    for user in range(6)
    for label in "ab"
]
TINY = {
    "model_type": "pixels",
    "image_size": 8,
    "adaptation": "head",
    "noise_multiplier": 1,
    "accountant": "rdp",
}
RUNS = {
    "fl-train": lambda **flags: fl.train(fl.FederatedConfig(algorithm="closed_form", **flags)),
    "train": lambda **flags: centralized.train(
        centralized.TrainConfig(method="closed_form", **flags)
    ),
}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A set that counts as large, so that loading it decodes only its first image."""
    monkeypatch.setattr(pixels, "_DECODED_IN_ADVANCE", 0)
    monkeypatch.setattr(pixels, "_SAMPLED_IN_ADVANCE", 1)
    monkeypatch.setattr(soundness, "_FEWEST_CACHED", 0)
    return write_images(tmp_path / "photos", NAMES)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.parametrize("command", RUNS)
def test_a_corrupt_test_image_stops_a_run_before_it_spends_and_can_be_mended(photos, command):
    folder = photos.with_name("run")
    flags = TINY | {"data_path": str(photos), "output_dir": str(folder)}
    cut_short(photos / NAMES[-1])
    with pytest.raises(InputError, match=f"{NAMES[-1]} is not a readable image"):
        RUNS[command](**flags)
    assert not list(folder.glob("[!.]*"))
    if command == "fl-train":
        write_images(photos, NAMES[-1:])
        assert RUNS[command](**flags)["privacy"]["epsilon"] > 0


def test_every_corrupt_image_of_a_split_is_named_and_unused_ones_are_not(photos):
    for name in NAMES[1:3]:
        cut_short(photos / name)
    train = load(photos).train
    check_images([train.subset(np.arange(3, 12))])
    with pytest.raises(InputError, match=f"{NAMES[1]} .*\n.*{NAMES[2]} "):
        check_images([train])


def test_a_sound_split_is_decoded_again_only_when_a_file_changes(photos, monkeypatch):
    check_images([load(photos).train])
    train = load(photos).train
    monkeypatch.setattr(train.source, "image", pytest.fail)
    check_images([train])
    cut_short(photos / NAMES[5])
    with pytest.raises(InputError, match=NAMES[5]):
        check_images([load(photos).train])


def test_a_nearly_black_scan_is_found_anywhere_in_a_large_set(photos):
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(photos / NAMES[5])
    with pytest.raises(InputError, match="--pixel_max"):
        check_images([load(photos).train])
