"""The names of splits, and labels as class indices or multi-hot rows."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from filmfed.console import log
from filmfed.errors import InputError, suggestion
from filmfed.imagesets.compact import as_text, label_pairs, multi_hot, row_blocks
from filmfed.imagesets.dataset import Dataset, Split

MAX_CLASSES = 100_000
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(training|train|validation|valid|val|dev|eval|testing|test|holdout)"
    r"(?=(?:set|data|dataset|images)?(?![a-z]))"
)


def split_in(name: str) -> tuple[str, str] | None:
    """Returns the split that a name such as `seg_test` refers to, and the rest of the name.

    It returns None unless the name has exactly one word for a split.
    """
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if len(found := _SPLIT_WORD.findall(words)) != 1:
        return None
    split = SPLIT_NAMES.get(found[0], "validation" if found[0] == "eval" else "test")
    rest = _SPLIT_WORD.sub("", words)
    return split, re.sub(r"[\W_\d]|set|data|images|imgs", "", rest)


def split_named(name: str, where: str) -> str:
    """Returns "train", "validation" or "test" for a usual name. Errors begin with `where`."""
    found = split_in(name)
    if not found or found[1]:
        raise InputError(f"{where}: the split {name!r} is not train, validation or test.")
    return found[0]


def checked_labels(labels: np.ndarray, where: str) -> np.ndarray:
    """Returns int64 class indices [examples], or uint8 multi-hot rows [examples, classes].

    Anything else raises an `InputError` that calls the labels `where`.
    """
    wrong = InputError(f"{where} must hold class indices from 0, or rows of zeros and ones.")
    if labels.ndim == 2 and labels.shape[1] == 1:  # Keras's own data sets come as a column.
        labels = labels[:, 0]
    if labels.dtype.kind not in "biuf" or labels.ndim not in (1, 2) or 0 in labels.shape[1:]:
        raise wrong
    if labels.ndim == 1:
        if not np.all(np.isfinite(labels) & (labels >= 0)):
            raise wrong
        if float(labels.max(initial=0)) >= MAX_CLASSES:
            raise InputError(f"{where} implies more than {MAX_CLASSES:,} classes.")
        if np.any(labels % 1):
            raise wrong
        return np.array(labels, np.int64)
    places = [np.zeros((0, 2), np.int64)]
    for block in row_blocks(labels.shape):
        ones = np.argwhere(labels[block])
        if np.any(labels[block][tuple(ones.T)] != 1):
            raise wrong
        places.append(ones + np.array([block.start, 0]))
    rows, columns = np.concatenate(places).T
    return multi_hot(rows, columns, (len(labels), labels.shape[1]))


def indexed_dataset(
    splits: dict[str, Split], class_names: ArrayLike | None, origin: str
) -> Dataset:
    """Returns a data set of splits whose labels come from `checked_labels`.

    Without `class_names`, the classes are named by their indices. Errors call the data `origin`.
    """
    train = splits["train"].labels
    if not len(train):
        raise InputError(f"{origin} has no training examples.")
    indices = [split.labels for split in splits.values() if split.labels.ndim == 1]
    count = train.shape[1] if train.ndim == 2 else 1 + max(int(x.max(initial=0)) for x in indices)
    names = as_text(np.arange(count) if class_names is None else class_names).tolist()
    if len(names) < count or (train.ndim == 2 and len(names) != count):
        raise InputError(f"{origin} has {len(names)} class_names for {count} classes.")
    is_declared = class_names is not None or train.ndim == 2  # Rows have a place for each class.
    return dataclasses.replace(Dataset.from_splits(splits, names), has_declared_classes=is_declared)


def one_against_rest(dataset: Dataset, label: str) -> Dataset:
    """Returns the data with one binary label: whether an image has the class `label`."""
    if label not in dataset.class_names:
        raise InputError(
            f"--binary_label={label} is not a label of this data."
            + suggestion(label, dataset.class_names)
        )
    index = dataset.class_names.index(label)

    def has_label(labels: np.ndarray) -> np.ndarray:
        found = labels[:, index] if dataset.multi_label else labels == index
        return found[:, None].astype(np.uint8)

    return dataclasses.replace(dataset.relabelled(has_label, [label]), has_declared_classes=True)


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Returns the data with these classes, of which it may lack some, and with no other labels.

    With one label an image, an image goes with its label.
    """
    column = {name: index for index, name in enumerate(names)}
    if len(column) < len(names) or "" in column:
        raise InputError("--classes must name each class once, with commas between them.")
    columns = np.array([column.get(name, -1) for name in dataset.class_names])
    labels = np.concatenate([label_pairs(split.labels)[1] for split in dataset.splits.values()])
    if len(unlisted := labels[columns[labels] < 0]):
        commonest = dataset.class_names[np.bincount(unlisted).argmax()]
        dropped = (
            f"{len(unlisted):,} of the {len(labels):,} labels are not in --classes, such as "
            f"{commonest!r}"
        )
        if (columns[label_pairs(dataset.train.labels)[1]] < 0).all():
            raise InputError(
                f"{dropped}. Nothing is left to train on.{suggestion(commonest, names)}"
            )
        with_images = "" if dataset.multi_label else ", with their images"
        log.warning("%s. They are dropped%s.%s", dropped, with_images, suggestion(commonest, names))

    def renumbered(split: Split) -> Split:
        rows, classes = label_pairs(split.labels)
        is_listed = columns[classes] >= 0
        if not dataset.multi_label:
            return dataclasses.replace(split, labels=columns[classes]).subset(is_listed)
        shape = (len(split), len(names))
        listed = multi_hot(rows[is_listed], columns[classes[is_listed]], shape)
        return dataclasses.replace(split, labels=listed)

    splits = {name: renumbered(split) for name, split in dataset.splits.items()}
    dataset = dataset.with_splits({name: split for name, split in splits.items() if split})
    return dataclasses.replace(dataset, class_names=tuple(names), has_declared_classes=True)


def with_task(dataset: Dataset, task: str) -> Dataset:
    """Returns the data with multi-hot rows if `task` is "multi_label", or else class indices."""
    if dataset.multi_label == (task == "multi_label"):
        return dataset
    if not dataset.multi_label:
        return dataset.relabelled(
            lambda labels: multi_hot(*label_pairs(labels), (len(labels), dataset.num_classes)),
            dataset.class_names,
        )
    for name, split in dataset.splits.items():
        counts = np.bincount(label_pairs(split.labels)[0], minlength=len(split))
        if len(odd := np.flatnonzero(counts != 1)):
            raise InputError(
                f"--task=single_label, but the {name} example "
                f"{split.source.name(int(split.rows[odd[0]]))} has {counts[odd[0]]} labels."
            )
    return dataset.relabelled(lambda labels: label_pairs(labels)[1], dataset.class_names)
