"""From labels by name to labels by index."""

import dataclasses
import itertools
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from filmfed.errors import InputError, suggestion
from filmfed.imagesets.dataset import Dataset, Split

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


def check_seen_in_training(
    labels: Iterable[Hashable], seen: Collection[Hashable], where: str
) -> None:
    for label in labels:
        if label not in seen:
            hint = suggestion(label, map(str, seen)) if isinstance(label, str) else ""
            raise InputError(f"{where}: the label {label!r} is not in the training data.{hint}")


def multi_hot(indices: Sequence[Sequence[int]], num_classes: int) -> np.ndarray:
    matrix = np.zeros((len(indices), num_classes), np.uint8)
    rows = np.repeat(np.arange(len(indices)), [len(row) for row in indices])
    matrix[rows, np.fromiter(itertools.chain.from_iterable(indices), np.int64)] = 1
    return matrix


def one_against_rest(dataset: Dataset, label: str) -> Dataset:
    """The task of telling whether an image has one label."""
    if label not in dataset.class_names:
        raise InputError(
            f"--binary_label={label} is not a label of this data."
            + suggestion(label, dataset.class_names)
        )
    index = dataset.class_names.index(label)

    def relabelled(split: Split) -> Split:
        has_label = split.labels[:, index] if dataset.multi_label else split.labels == index
        return dataclasses.replace(split, labels=has_label[:, None].astype(np.uint8))

    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return Dataset.from_splits(
        {name: relabelled(split) for name, split in splits.items() if split}, [label]
    )
