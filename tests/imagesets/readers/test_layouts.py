"""Folders as people lay them out."""

import os

import pytest

from filmfed.errors import InputError
from tests.imagesets.samples import load, write_images


def laid_out(folder, pattern, train, test):
    places = [(train, "cat"), (train, "dog"), (train, "dog"), (test, "cat")]
    names = [
        f"{pattern.format(split=split, label=label)}/{number}.png"
        for number, (split, label) in enumerate(places)
    ]
    return load(write_images(folder, names))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("Training", "Testing"),
        ("TrainData", "TestData"),
        ("train2017", "test2017"),
        ("Train Images", "Test Images"),
        ("train", "holdout"),
    ],
)
@pytest.mark.parametrize(
    "pattern", ["{split}/{label}", "{label}/{split}", "ann/{split}/{label}", "ann/{label}/{split}"]
)
def test_a_test_folder_is_never_trained_on(tmp_path, pattern, train, test):
    dataset = laid_out(tmp_path, pattern, train, test)
    assert dataset.class_names == ("cat", "dog")
    assert dataset.train.labels.tolist() == [0, 1, 1] and dataset.test.labels.tolist() == [0]
    assert (dataset.train.clients is not None) == pattern.startswith("ann")


@pytest.mark.parametrize(
    ("pattern", "train", "test"),
    [
        ("{split}/{label}", "photos", "test_set"),
        ("{split}/{label}", "seg_train", "test"),
        ("{label}/{split}", "photos", "test"),
    ],
)
def test_a_folder_that_may_be_a_split_is_refused(tmp_path, pattern, train, test):
    with pytest.raises(InputError, match="could be a split"):
        laid_out(tmp_path, pattern, train, test)


def test_splits_that_were_unpacked_into_folders_of_their_own_names(tmp_path):
    dataset = laid_out(tmp_path, "{split}/{split}/{label}", "seg_train", "seg_test")
    assert len(dataset.train) == 3 and dataset.train.clients is None


def test_a_flat_test_folder_is_not_taken_for_a_class(tmp_path):
    with pytest.raises(InputError, match="test could be a split or a class"):
        load(write_images(tmp_path, ["cat/a.png", "dog/b.png", "test/c.png"]))


def test_classes_may_have_a_splits_word_in_their_names(tmp_path):
    write_images(tmp_path, ["train_station/a.png", "test_tube/b.png", "valley/c.png"])
    assert load(tmp_path).class_names == ("test_tube", "train_station", "valley")


def test_people_may_have_a_splits_word_in_their_names(tmp_path):
    assert len(set(laid_out(tmp_path, "{split}/{label}", "Valerie", "Dev B").train.clients)) == 2


def test_a_flat_test_folder_is_left_out_with_a_notice(tmp_path, notices):
    dataset = load(write_images(tmp_path, ["train/cat/a.png", "train/dog/b.png", "test/c.png"]))
    assert list(dataset.splits) == ["train"] and "test, with no class" in notices.text


def test_only_the_training_images_need_clients(tmp_path):
    write_images(tmp_path, ["train/ann/cat/a.png", "train/bo/dog/b.png", "test/dog/c.png"])
    dataset = load(tmp_path)
    assert dataset.train.clients.tolist() == ["ann", "bo"] and dataset.test.clients is None


def test_a_class_named_in_latin_1(tmp_path):
    try:
        write_images(tmp_path, [os.fsdecode(b"caf\xe9/a.png"), "dog/b.png"])
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    with pytest.raises(InputError, match="--encoding=cp1252"):
        load(tmp_path)
    assert load(tmp_path, encoding="cp1252").class_names == ("café", "dog")


def test_a_stated_layout_settles_a_user_who_could_be_a_split(tmp_path):
    write_images(tmp_path, ["dev.ali@example.org/cat/a.png", "bo/dog/b.png"])
    with pytest.raises(InputError, match="--layout=client/class/image if it is a client"):
        load(tmp_path)
    dataset = load(tmp_path, layout="client/class/image")
    assert dataset.train.clients.tolist() == ["bo", "dev.ali@example.org"]


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{}/{}", "class/images/image"),
        ("{1}/{0}", None),
        ("train/{}/{}", "split/class/images/image"),
    ],
)
def test_masks_beside_images_are_neither_classes_nor_clients(tmp_path, pattern, layout):
    folders = [pattern.format(label, kind) for label in "ab" for kind in ("images", "masks")]
    write_images(tmp_path, [f"{folder}/1.png" for folder in folders])
    with pytest.raises(InputError, match=f"named images does not look like.*{layout or ''}"):
        load(tmp_path)
    dataset = load(tmp_path, layout=layout or "images/class")
    assert dataset.class_names == ("a", "b") and dataset.train.clients is None
    assert len(dataset.train) == 2


@pytest.mark.parametrize(
    ("layout", "message"),
    [("user/class", "gives no class"), ("class", "not at the depth"), ("class/class", "only once")],
)
def test_a_layout_that_does_not_fit_is_refused(tmp_path, layout, message):
    with pytest.raises(InputError, match=message):
        load(write_images(tmp_path, ["ann/cat/a.png", "bo/dog/b.png"]), layout=layout)
