import numpy as np
import pytest
from PIL import Image

from filmfed.backend import tf
from filmfed.centralized.pretraining import device_views
from filmfed.centralized.pretraining.single_image import Crops, read_photo
from filmfed.centralized.pretraining.views import (
    View,
    contrastive_view,
    jitter,
    rendered,
    resized_crop,
)
from filmfed.errors import InputError


@pytest.fixture(scope="module")
def photo():
    return read_photo("china")


def test_a_crop_depends_on_its_number_and_seed_alone(photo):
    few, many, other = Crops(photo, 5, 32, 0), Crops(photo, 500, 32, 0), Crops(photo, 5, 32, 1)
    assert few.image(3).size == (32, 32)
    assert few.image(3) == many.image(3)
    assert few.image(3) != few.image(4)
    assert few.image(3) != other.image(3)


def test_rotating_a_crop_leaves_almost_no_empty_corner():
    crops = Crops(Image.new("RGB", (200, 100), "white"), 100, 32, 0)
    assert np.mean([np.asarray(crops.image(row)) == 0 for row in range(100)]) < 0.02


def test_crops_reach_every_part_of_a_long_image():
    ramp = Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (2, 1))).convert("RGB")
    rng = np.random.default_rng(0)
    means = [np.mean(resized_crop(ramp, 8, rng)) for _ in range(200)]
    assert min(means) < 30 and max(means) > 225


def test_jitter_of_no_strength_keeps_the_colours(photo):
    small = photo.resize((32, 32))
    difference = np.asarray(jitter(small, 0, np.random.default_rng(0)), int) - np.asarray(small)
    assert np.abs(difference).max() <= 6  # The round trip through HSV rounds.


def test_a_fifth_of_contrastive_views_are_grey():
    red, rng = Image.new("RGB", (8, 8), (150, 40, 40)), np.random.default_rng(0)
    greys = [
        np.ptp(np.asarray(rendered(red, contrastive_view((8, 8), 8, rng), 8))[0, 0]) == 0
        for _ in range(500)
    ]
    assert np.mean(greys) == pytest.approx(0.2, abs=0.05)


def test_a_photo_that_is_missing_tiny_or_damaged_is_refused(tmp_path):
    Image.new("RGB", (4, 400)).save(tmp_path / "tiny.png")
    (tmp_path / "text.jpg").write_text("not a picture")
    for name, complaint in [("no.jpg", "no file"), ("tiny.png", "small"), ("text.jpg", "readable")]:
        with pytest.raises(InputError, match=complaint):
            read_photo(str(tmp_path / name))


def test_a_compiled_step_shows_the_views_that_pillow_does(photo):
    image, rng = photo.resize((48, 40)), np.random.default_rng(0)
    drawn = [contrastive_view(image.size, 32, rng) for _ in range(24)]
    expected = np.array([rendered(image, view, 32) for view in drawn], float)
    batch = View(*(np.array(column, "f4") for column in zip(*drawn, strict=True)))
    step = tf.function(device_views.rendered, jit_compile=True, autograph=False)
    found = step(np.stack([image] * len(drawn)), batch, 32)
    assert np.abs(found - expected).mean((1, 2, 3)).max() < 4 < expected.std(0).min()
