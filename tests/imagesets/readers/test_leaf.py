import json

import numpy as np
import pytest

from filmfed.errors import InputError
from filmfed.imagesets.readers import leaf
from tests.imagesets.samples import contents, load, noise, pixels_of

WRITERS = [f"f{number:04}_{number + 10}" for number in range(6)]
LABELS = {"train": [0, 1, 2], "test": [1]}


def image_of(writer, split, label):
    return noise([WRITERS.index(writer), len(split), label], (28, 28))


def write_file(path, user_data):
    path.parent.mkdir(parents=True, exist_ok=True)
    counts = [len(examples["y"]) for examples in user_data.values()]
    content = {"users": list(user_data), "num_samples": counts, "user_data": user_data}
    path.write_text(json.dumps(content))
    return path


def examples_of(writer, *splits):
    pairs = [(split, label) for split in splits for label in LABELS[split]]
    return {
        "x": [(image_of(writer, *pair).ravel() / 255).tolist() for pair in pairs],
        "y": [label for _, label in pairs],
    }


def write_leaf(folder):
    """Writes FEMNIST's folder as LEAF leaves it. Each of WRITERS has the LABELS of each split."""
    for number, writers in enumerate([WRITERS[:4], WRITERS[4:]]):
        whole = {writer: examples_of(writer, *LABELS) for writer in writers}
        write_file(folder / f"data/all_data/all_data_{number}.json", whole)
        for split in LABELS:
            name = f"data/{split}/all_data_{number}_niid_0_keep_0_{split}_9.json"
            write_file(folder / name, {writer: examples_of(writer, split) for writer in writers})
    return folder


@pytest.mark.parametrize("inner", ["", "data"])
def test_femnist_is_read_with_its_writers_labels_and_splits(tmp_path, inner):
    dataset = load(write_leaf(tmp_path) / inner)
    assert dataset.class_names == ("0", "1", "2") and list(dataset.splits) == ["train", "test"]
    for name, split in dataset.splits.items():
        expected = [(writer, label) for writer in WRITERS for label in LABELS[name]]
        assert list(zip(split.clients, split.labels, strict=True)) == expected
        images = [image_of(writer, name, label) for writer, label in expected]
        np.testing.assert_array_equal(pixels_of(split)[..., 0], images)


@pytest.mark.parametrize(
    ("inner", "count"), [("all_data", 24), ("train", 18), ("all_data/all_data_1.json", 8)]
)
def test_files_that_are_not_split_are_all_for_training(tmp_path, inner, count):
    dataset = load(write_leaf(tmp_path) / "data" / inner)
    assert list(dataset.splits) == ["train"] and len(dataset.train) == count


def test_files_side_by_side_take_their_splits_from_their_names(tmp_path):
    expected = contents(load(write_leaf(tmp_path / "leaf")))
    for file in list(tmp_path.glob("leaf/data/t*/*.json")):
        file.rename(tmp_path / file.name)
    assert contents(load(tmp_path)) == expected
    write_file(tmp_path / "more.json", {})
    with pytest.raises(InputError, match="do not say which are for training"):
        load(tmp_path)


def test_no_user_changes_how_another_is_read(tmp_path):
    dim = {"x": [[0.2] * 784] * 2, "y": [0, 1]}
    others = {"y": {"x": [], "y": []}, "z": {"x": [[1] * 784], "y": [1.0]}}
    for users in ({"x": dim}, {"x": dim} | others):
        train = load(write_file(tmp_path / "all.json", users)).train
        assert (pixels_of(train)[:2] == 51).all()
    assert train.clients.tolist() == ["x", "x", "z"]


def test_another_range_needs_its_flag(tmp_path):
    file = write_file(tmp_path / "all.json", {"a": {"x": [[200] * 784] * 2, "y": [0, 1]}})
    with pytest.raises(InputError, match=r"user 'a': the pixels run from 200 .* --pixel_max"):
        load(file)
    assert (pixels_of(load(file, pixel_max=255).train) == 200).all()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (["To be, or not to b"], ["e"], "only FEMNIST"),
        (["000001.jpg"], [1], "only FEMNIST"),
        ([[0.5] * 60], [1], "only FEMNIST"),
        ([[0.5] * 784], [1, 0], "a class index for each"),
        ([[None] * 784], [1], "from nan"),
        ([[0.5] * 784], [-1], "class indices from 0"),
        ([[0.5] * 784], [10**9], "more than 100,000 classes"),
    ],
    ids=["text", "file names", "vectors", "labels", "null", "negative", "classes"],
)
def test_what_is_not_femnist_is_refused_with_the_user(tmp_path, x, y, message):
    with pytest.raises(InputError, match=f"user 'a': .*{message}"):
        load(write_file(tmp_path / "all.json", {"a": {"x": x, "y": y}}))


def test_a_damaged_or_oversized_file_is_refused_and_not_skipped(tmp_path):
    extra = write_leaf(tmp_path) / "data/test/extra.json"
    extra.touch()
    with pytest.raises(InputError, match=r"extra\.json as JSON"):
        load(tmp_path)
    with open(extra, "wb") as file:
        file.truncate(leaf.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"extra\.json is larger than 1 GiB"):
        load(tmp_path)
