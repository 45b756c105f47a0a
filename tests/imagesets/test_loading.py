import os
import subprocess
import sys

import numpy as np
import pytest

from filmfed.errors import InputError
from filmfed.imagesets.loading import load_unlabelled
from tests.imagesets.flair_forms import generate_raw, write_tfrecords
from tests.imagesets.samples import load, noise, pixels_of, write_images


def test_digits_have_fixed_disjoint_splits():
    dataset = load(dataset_name="digits")
    assert [len(split) for split in dataset.splits.values()] == [1348, 90, 359]
    assert len({row for split in dataset.splits.values() for row in split.rows}) == 1797
    assert np.bincount(dataset.validation.labels).tolist() == [9] * 10
    assert pixels_of(dataset.validation).max() == 255
    np.testing.assert_array_equal(load_unlabelled("digits", "test")[1], dataset.test.rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give --data_path or --dataset_name"),
        ({"dataset_name": "vtab_kiti"}, "Did you mean vtab_kitti"),
        ({"dataset_name": "isic2018"}, "needs --data_path"),
        ({"dataset_name": "digits", "use_fine_grained_labels": True}, "is for FLAIR"),
        ({"dataset_name": "digits", "path": "absent.npz"}, "no file or folder absent.npz"),
        ({"dataset_name": "emnist", "path": "."}, "no .*emnist_all.sqlite. Add --download"),
        ({"path": "."}, "not data in a known form"),
    ],
)
def test_unclear_settings_are_refused(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load(**settings)


@pytest.mark.parametrize("download", [False, True])
def test_without_tensorflow_datasets_only_its_sets_fail(download, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    remedy = r"needs the package tensorflow_datasets.*pip install 'filmfed\[tfds\]'"
    with pytest.raises(InputError, match=remedy):
        load(dataset_name="cifar10", download=download)
    with pytest.raises(InputError, match=remedy):
        load_unlabelled("pass", download=download)
    raw = generate_raw(tmp_path / "raw")
    assert load(write_tfrecords(raw, tmp_path / "records")).num_classes == 17
    assert load(write_images(tmp_path / "photos", ["a/1.png", "b/2.png"])).num_classes == 2


def test_unlabelled_files_are_named(tmp_path):
    write_images(tmp_path, ["any/a.png", "any/x/y/b.png", "set/train/c.png", "set/test/d.png"])
    (tmp_path / "paths.csv").write_text("Path\nany/a.png\n")
    (tmp_path / "bare.txt").write_text("set/test/d.png\nany/a.png\n")
    (tmp_path / "split.csv").write_text("path,split\nany/a.png,train\nset/test/d.png,val\n")

    def names(place, split="train"):
        source, rows = load_unlabelled(str(tmp_path / place), split)
        return "".join(os.path.basename(source.name(row))[0] for row in rows)

    assert [names(p) for p in ("any/a.png", "any", "paths.csv", "bare.txt")] == [
        "a",
        "ab",
        "a",
        "da",
    ]
    assert [names("set", split) for split in ("train", "validation", "test")] == ["c", "c", "d"]
    assert [names("split.csv", split) for split in ("train", "val", "test")] == ["a", "d", "a"]


@pytest.mark.parametrize("name", ["images.npy", "images.npz"])
def test_unlabelled_arrays(tmp_path, name):
    pixels = noise(0, (3, 4, 4, 3))
    np.save(tmp_path / "images.npy", pixels)
    np.savez(tmp_path / "images.npz", x_train=pixels)
    source, rows = load_unlabelled(str(tmp_path / name), "test")
    np.testing.assert_array_equal([np.asarray(source.image(row)) for row in rows], pixels)


def test_plain_files_are_read_without_tensorflow(tmp_path):
    photos = write_images(tmp_path / "photos", ["a/1.png", "b/2.png"])
    (tmp_path / "list.csv").write_text("path,label\nphotos/a/1.png,a\nphotos/b/2.png,b")
    np.savez(tmp_path / "data.npz", x_train=noise(0), y_train=np.arange(8))
    script = (
        "import sys, filmfed.imagesets.partition\n"
        "from filmfed.imagesets import DataSettings, load_dataset\n"
        "for path in sys.argv[1:]: load_dataset(DataSettings(data_path=path))\n"
        "print('tensorflow' in sys.modules)"
    )
    paths = [photos, tmp_path / "list.csv", tmp_path / "data.npz", generate_raw(tmp_path / "raw")]
    assert subprocess.check_output([sys.executable, "-c", script, *paths]) == b"False\n"
