import os

import numpy as np
import pytest

from filmfed.errors import InputError
from filmfed.imagesets import from_arrays
from filmfed.imagesets.readers import arrays
from tests.imagesets.samples import contents, load, noise, pixels_of

PIXELS = noise(0, (4, 5, 5, 3))
CLEAN = {"x_train": PIXELS, "y_train": [0, 1, 1, 0], "x_test": PIXELS[:2], "y_test": [1, 0]}


def saved(folder, **changes):
    np.savez(folder / "data.npz", **{k: v for k, v in (CLEAN | changes).items() if v is not None})
    return folder / "data.npz"


def test_every_optional_array_is_read(tmp_path):
    path = saved(
        tmp_path,
        x_val=PIXELS[3:],
        y_val=[[1]],
        class_names=["cat", "dog"],
        y_train_coarse=[5, 6, 6, 5],
        writer_train=[name.encode() for name in "aébb"],
    )
    dataset = load(path, dataset_name="only a label")
    assert dataset.class_names == ("cat", "dog")
    assert dataset.train.clients.tolist() == list("aébb")
    assert dataset.train.coarse_labels.tolist() == [5, 6, 6, 5]
    assert dataset.validation.labels.tolist() == [1]


@pytest.mark.parametrize(
    "images",
    [
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        np.concatenate([PIXELS, np.full((4, 5, 5, 1), 255, np.uint8)], axis=3),
        PIXELS.transpose(0, 3, 1, 2),
        PIXELS / 255 * (1 + 1e-6),
    ],
    ids=["0 to 1", "whole floats", "16-bit", "RGBA", "channels first", "a rounding above 1"],
)
def test_clear_pixel_ranges_give_the_same_images(tmp_path, images):
    np.testing.assert_array_equal(pixels_of(load(saved(tmp_path, x_train=images)).train), PIXELS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": PIXELS / 127.5 - 1}, "x_train runs from .* range is unclear"),
        ({"x_train": np.zeros((4, 5, 5, 5), "u1")}, "last axis"),
        ({"y_train": None}, "has no y_train"),
        ({"y_train": [0, 1]}, "x_train has 4 examples"),
        ({"y_train": [0, 1, -1, 0.5]}, "class indices from 0"),
        ({"y_train": [0, 1, 1e30, 0]}, "more than 100,000 classes"),
        ({"y_test": [0, 2]}, "label '2' is not in the training data"),
        ({"y_test": [[0, 1], [1, 0]]}, "another shape"),
        ({"y_train": [1, 1, 1, 1], "y_test": [1, 1]}, "every training example has the label '1'"),
        ({"client_train": [1, 2, np.nan, 2]}, "example 2 has no client"),
        ({"client_train": ["a", "", "b", "b"]}, "example 1 has no client"),
        ({"class_names": ["cat"]}, "1 class_names for 2"),
        ({"class_names": np.array([{}, {}])}, "only pickle could load"),
        ({"client_train": np.zeros((4, 2))}, "one client id per example"),
    ],
)
def test_bad_arrays_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        load(saved(tmp_path, **changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"y_train": np.eye(2)[[0, 1, 1, 0]], "y_test": np.eye(2)[[1, 0]]},
        {"y_train": ["0", "1", "1", "0"], "y_test": [b"1", b"0"]},
        {"x_test": None, "X_test": PIXELS[:2]},
        {"x_test": None, "y_test": None, "test_images": PIXELS[:2], "test_labels": [1, 0]},
    ],
    ids=["one-hot", "text", "capital", "MedMNIST's names"],
)
def test_other_ways_to_save_the_same_data(tmp_path, changes):
    assert contents(load(saved(tmp_path, **changes))) == contents(from_arrays(CLEAN))


def test_nothing_is_dropped_or_merged_without_a_notice(tmp_path, notices):
    extra = {"x_valid": PIXELS, "y_valid": [0] * 4, "x_spare": PIXELS, "y_test": None}
    dataset = load(saved(tmp_path, client_train=["A", "A ", "b", "b"], **extra))
    assert list(dataset.splits) == ["train", "validation"]
    for notice in ("x_test, which has no labels", "arrays x_spare", "'A' and 'A ' look alike"):
        assert notice in notices.text


@pytest.mark.parametrize("shape", [(4, 3), (4, 5, 5)])
def test_a_nan_in_a_folder_of_arrays_is_refused(tmp_path, shape):
    values = np.zeros(shape)
    values[2, 1] = np.nan
    np.save(tmp_path / "x_train.npy", values)
    np.save(tmp_path / "y_train.npy", CLEAN["y_train"])
    with pytest.raises(InputError, match=r"x_train (holds NaN .* example 2|runs from nan)"):
        load(tmp_path)


def test_oversized_and_damaged_files_are_refused(tmp_path, monkeypatch):
    path = saved(tmp_path)
    monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to more than"):
        load(path)
    os.truncate(path, 300)
    with pytest.raises(InputError, match="not a readable set"):
        load(path)


def test_vectors_are_read_from_files_and_from_slices_of_them(tmp_path):
    vectors = np.arange(12, dtype=np.float16).reshape(4, 3)
    np.save(tmp_path / "x_train.npy", vectors)
    np.save(tmp_path / "y_train.npy", CLEAN["y_train"])
    rows = np.array([1, 0])
    np.testing.assert_array_equal(load(tmp_path).train.source.read(rows), vectors[rows])
    tail = np.load(tmp_path / "x_train.npy", mmap_mode="r")[2:]
    sliced = from_arrays({"x_train": tail, "y_train": [0, 1]})
    np.testing.assert_array_equal(sliced.train.source.read(rows), vectors[2:][rows])
