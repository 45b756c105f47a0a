"""Wherever a feed keeps its examples, a step sees what the host would have prepared."""

import numpy as np
import pytest
from PIL import Image

from filmfed.backend import tf
from filmfed.devices.feeds import feed
from filmfed.devices.feeds.inputs import ImageInputs
from filmfed.devices.feeds.stored import gathered, shown
from filmfed.devices.placement import HOST, Placement
from filmfed.imagesets.dataset import ArrayImages, Split
from filmfed.imagesets.pixels import FileImages
from tests.devices import fake_cards

RESIDENT, STREAMED = Placement((HOST,), xla=True), Placement((HOST,), xla=True, resident_bytes=0)
POSITIONS = np.array([[2, 0, 2, 1], [1, 1, 0, 2]])
KEYS = np.arange(8, dtype=np.uint64).reshape(2, 4) << np.uint64(61)


def inputs_of(images, size, augment):
    split = Split.whole(images, np.zeros(len(images), int)).subset(np.array([3, 1, 0]))
    return ImageInputs(split, images, size, augment)


def assert_fed_exactly(inputs, placement):
    step = tf.function(shown, jit_compile=True, autograph=False)
    passes = feed.feed_of(inputs, placement).passes(POSITIONS, KEYS)
    for stored, positions, keys in zip(passes, POSITIONS, KEYS, strict=True):
        np.testing.assert_array_equal(step(stored, inputs.size), inputs.read(positions, keys))
    return gathered(stored.pixels).shape[1:3]


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="u1")


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"), [((32, 32, 3), 224), ((28, 28, 1), 64), ((9, 50, 3), 24), ((16, 16, 3), 16)]
)
def test_small_images_stay_small_and_are_resized_exactly_as_pillow_does(shape, size, augment):
    inputs = inputs_of(ArrayImages(noise(4, *shape)), size, augment)
    assert assert_fed_exactly(inputs, RESIDENT) == shape[:2]


@pytest.fixture
def photos(tmp_path):
    paths = [str(tmp_path / f"{index}.png") for index in range(4)]
    for index, path in enumerate(paths):
        Image.fromarray(noise(30 + index, 50, 3)).save(path)
    return FileImages(paths)


@pytest.mark.parametrize("placement", [RESIDENT, STREAMED])
def test_photos_are_shrunk_once_and_never_decoded_again(photos, placement, monkeypatch):
    inputs = inputs_of(photos, 14, augment=True)
    assert assert_fed_exactly(inputs, placement) == (16, 16)
    expected = inputs.read(POSITIONS[0], KEYS[0])
    monkeypatch.setattr(FileImages, "image", None)
    again = inputs if placement is RESIDENT else inputs_of(photos, 14, augment=True)
    stored = feed.feed_of(again, placement).read(POSITIONS[0], KEYS[0])
    np.testing.assert_array_equal(shown(tf.nest.map_structure(tf.identity, stored), 14), expected)


@pytest.mark.parametrize("error", fake_cards.OUT_OF_MEMORY)
def test_images_stream_when_the_device_turns_out_too_small(photos, monkeypatch, error):
    def full(*_):
        raise error

    monkeypatch.setattr(feed, "ResidentPixels", full)
    assert assert_fed_exactly(inputs_of(photos, 8, augment=False), RESIDENT) == (8, 8)
