import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.devices.feeds import inputs
from filmfed.devices.feeds.row_cache import RowCache
from filmfed.errors import InputError
from filmfed.files import cache_directory
from filmfed.imagesets import from_arrays
from filmfed.models import feature_cache
from tests import specs
from tests.fl import small
from tests.models.tiny_backbones import RESNET


def task_of(data, seed=0, **settings):
    return specs.task_of(small.config("unused", **RESNET | settings), data, seed=seed)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FILMFED_CACHE", str(tmp_path))


def test_holes_damage_and_a_cut_are_all_seen_as_missing():
    cache, rows = RowCache(cache_directory("features") / "holes", (4,)), np.arange(8)
    cache.write(rows[1:], np.zeros((7, 4)))
    content = bytearray(cache.path.read_bytes()[:-1])
    content[3 * 20 + 9] = 1
    cache.path.write_bytes(content[:-16])
    assert list(cache.missing(rows)) == [0, 3, 7]
    assert stat.S_IMODE(cache.path.stat().st_mode) == 0o600
    assert stat.S_IMODE(cache.path.parent.stat().st_mode) == 0o700


def test_two_runs_may_fill_one_cache_at_once(tmp_path):
    features = np.random.default_rng(0).random((400, 50), "f4")

    def fill(order):
        for rows in np.split(order, 40):
            RowCache(tmp_path / "key", (50,)).write(rows, features[rows])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, [np.arange(400), np.arange(400)[::-1]]))
    assert not len(RowCache(tmp_path / "key", (50,)).missing(np.arange(400)))
    np.testing.assert_array_equal(RowCache(tmp_path / "key", (50,)).read(np.arange(400)), features)


def test_an_image_is_seen_once_and_a_stale_cache_never(monkeypatch):
    loaded, load = [], inputs.load_images
    monkeypatch.setattr(inputs, "load_images", lambda *a: loaded.extend(a[1]) or load(*a))
    arrays = small.image_arrays()

    def features(arrays=arrays, seed=0, **settings):
        loaded.clear()
        task = task_of(from_arrays(arrays), seed, **settings)
        return task.inputs(task.dataset.train, training=True).read(
            np.arange(18), np.arange(18, dtype="u8")
        ), len(loaded)

    first, count = features()
    assert count == 18
    monkeypatch.setattr(inputs, "_RESIDENT_BYTES", 0)
    streamed, count = features()
    assert count == 0
    np.testing.assert_array_equal(streamed, first)
    other_pixels = {"arrays": arrays | {"x_train": 255 - arrays["x_train"]}}
    for change in (
        {"seed": 1},
        {"image_size": 24},
        other_pixels,
        {"augment": True, "cached_views": 2},
    ):
        changed, count = features(**change)
        assert count == 18 * change.get("cached_views", 1)
        assert not np.allclose(changed, first)


@pytest.mark.parametrize("wrong", [np.inf, np.nan])
def test_features_that_are_not_finite_are_refused_and_never_read_from_the_cache(monkeypatch, wrong):
    data, features = from_arrays(small.image_arrays()), feature_cache._features
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "_features", lambda *given: features(*given) + wrong)
        with pytest.raises(InputError, match="NaN or infinite"):
            task_of(data).features(data.train)
    task = task_of(data)
    cache = feature_cache.feature_cache(task.extractor, data.train.source)
    assert cache.path.stat().st_size == 0

    cache.write(data.train.rows, np.full((18, 4), wrong))  # As release 1.1.0 could.
    assert np.isfinite(task.features(data.train).read(np.arange(18))).all()


def test_one_image_whose_features_are_not_finite_counts_as_zero(monkeypatch, capsys):
    arrays, features = small.image_arrays(), feature_cache._features
    arrays["x_train"][3] = 0

    def over_brightness(extractor, images):
        return (
            features(extractor, images) / tf.reduce_max(tf.cast(images, "float32"), [1, 2])[:, :1]
        )

    monkeypatch.setattr(feature_cache, "_features", over_brightness)
    data = from_arrays(arrays)
    task = task_of(data)
    found = task.features(data.train).read(np.arange(18))
    assert np.isfinite(found).all() and list(np.flatnonzero(~found.any(1))) == [3]
    assert "1 images have NaN" in capsys.readouterr().err


def test_a_cache_that_is_cleared_while_a_run_fills_it_stops_the_run(tmp_path):
    cache, rows = RowCache(tmp_path / "features" / "file", (2,)), np.arange(4)
    cache.write(rows[:2], np.ones((2, 2)))
    cache.path.unlink()
    cache.write(rows[2:], np.ones((2, 2)))
    with pytest.raises(InputError, match="deleted or changed while this run used it"):
        cache.read(rows)
