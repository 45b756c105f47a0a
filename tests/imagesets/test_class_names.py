import shlex

import numpy as np
import pytest

from filmfed import InputError
from filmfed.flags import launcher
from filmfed.imagesets import DataSettings, describe, from_arrays
from filmfed.imagesets.class_names import check_classes_are_public
from filmfed.imagesets.loading import given_or_loaded, load_dataset

COMMON = ["it's, a", "dog"]


def arrays(rare_users=1, rare_examples=9):
    """Six users with both common classes. Some also have examples of a rare one."""
    owners = [*np.repeat(range(6), 2), *(np.arange(rare_examples) % rare_users)]
    labels = COMMON * 6 + ["rare"] * rare_examples
    return {"x_train": np.eye(len(labels), dtype="f4"), "y_train": labels, "client_train": owners}


def test_a_class_needs_five_users_or_when_centralized_five_examples():
    check_classes_are_public(from_arrays(arrays(5)), by_user=True)
    check_classes_are_public(from_arrays(arrays(1, 5)), by_user=False)
    with pytest.raises(InputError, match="5 training users have the class 'rare'"):
        check_classes_are_public(from_arrays(arrays(4)), by_user=True)
    with pytest.raises(InputError, match="5 training examples have the class 'rare'"):
        check_classes_are_public(from_arrays(arrays(4, 4)), by_user=False)


def test_the_flag_in_the_message_can_be_pasted_and_drops_the_rare_class():
    dataset = from_arrays(arrays())
    with pytest.raises(InputError) as refusal:
        check_classes_are_public(dataset, by_user=True)
    (config,) = launcher.command("inspect").parse(shlex.split(str(refusal.value).splitlines()[-1]))
    kept = given_or_loaded(dataset, config)
    assert (sorted(kept.class_names), len(kept.train)) == (sorted(COMMON), 12)
    check_classes_are_public(kept, by_user=True)


def test_a_list_that_the_user_or_the_format_declares_is_public():
    plain = arrays()
    rows = (np.array(plain["y_train"])[:, None] == [*COMMON, "rare"]).astype("u1")
    for dataset in (
        from_arrays(plain | {"class_names": [*COMMON, "rare"]}),
        from_arrays(plain | {"y_train": rows}),
        given_or_loaded(from_arrays(plain), DataSettings(classes="dog,rare")),
        given_or_loaded(from_arrays(plain), DataSettings(binary_label="rare")),
    ):
        check_classes_are_public(dataset, by_user=True)
    with pytest.raises(InputError, match="the class '2'"):
        check_classes_are_public(from_arrays(plain | {"y_train": rows.argmax(1)}), by_user=True)


def test_with_several_labels_an_image_only_the_unlisted_labels_are_dropped():
    kept = given_or_loaded(from_arrays(arrays()), DataSettings(task="multi_label", classes="dog"))
    assert kept.train.labels.shape == (21, 1) and kept.train.labels.sum() == 6


def test_a_label_outside_the_list_is_dropped_even_if_only_the_test_split_has_it(tmp_path):
    test = {"x_test": np.eye(2, 21, dtype="f4"), "y_test": ["dog", "unseen"]}
    np.savez(path := tmp_path / "data.npz", **arrays() | test)
    with pytest.raises(InputError, match="'unseen' is not in the training data"):
        load_dataset(DataSettings(data_path=path))
    assert load_dataset(DataSettings(data_path=path, classes="rare,dog")).test.labels.tolist() == [
        1
    ]


def test_inspect_shows_how_many_users_hold_each_class():
    text = " ".join(describe(from_arrays(arrays(2))).split())
    assert """rarest first: 'rare': 2 'dog': 6 "it's, a": 6 A class has fewer than 5""" in text
