"""What FLAIR's forms share. Each reduces to one index, so all give the same data set."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from filmfed.errors import InputError, suggestion
from filmfed.imagesets.compact import multi_hot
from filmfed.imagesets.dataset import Dataset, Images, Split
from filmfed.imagesets.labels import SPLIT_NAMES, split_named
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.index_cache import Index

COARSE_LABELS = (
    "animal",
    "art",
    "celebration",
    "equipment",
    "fire",
    "food",
    "games",
    "interior_room",
    "light",
    "liquid",
    "material",
    "music",
    "outdoor",
    "plant",
    "recreation",
    "religion",
    "structure",
)
_FINE = "fine_grained_labels"


def label_key(settings: DataSettings) -> str:
    """Returns FLAIR's name for the labels that the settings ask for, fine or coarse."""
    return _FINE if settings.use_fine_grained_labels else "labels"


def is_partition(name: str) -> bool:
    """Returns whether a name is that of a split, which FLAIR calls a partition."""
    return name.lower() in SPLIT_NAMES


def names_by_index(mapping: object, where: str) -> dict[int, str]:
    """Inverts a stored mapping from label names to indices. Errors call it `where`."""
    if not isinstance(mapping, dict) or not all(type(index) is int for index in mapping.values()):
        raise InputError(f"{where} must map label names to indices.")
    return {index: name for name, index in mapping.items()}


def build_index(
    origin: Path,
    key: str,
    partitions: Sequence[str],
    users: Sequence[str],
    labels: Sequence[Sequence[str]],
    vocabulary: Sequence[str] = (),
) -> Index:
    """Returns the arrays that `dataset_of` needs, from each image's partition, user and labels.

    Args:
      origin: The file or folder, for messages.
      key: Which labels these are, from `label_key`.
      partitions: Each image's partition.
      users: Each image's user.
      labels: Each image's label names.
      vocabulary: Fine labels that the data declares, whether or not an image has them.
    """
    flat = list(itertools.chain.from_iterable(labels))
    names = sorted({*vocabulary, *flat}) if key == _FINE else COARSE_LABELS
    column = {name: index for index, name in enumerate(names)}
    if unknown := set(flat) - set(names):
        raise InputError(
            f"{origin}: {min(unknown)!r} is not one of FLAIR's 17 coarse labels."
            + suggestion(min(unknown), names)
        )
    if not flat:
        raise InputError(f"{origin} has no {key}.")
    spellings, partition_of_image = np.unique(np.array(partitions, str), return_inverse=True)
    user_ids, user_of_image = np.unique(np.array(users, str), return_inverse=True)
    return {
        "splits": np.array([split_named(name, str(origin)) for name in spellings.tolist()]),
        "split_of_image": partition_of_image.astype(np.uint8),
        "users": user_ids,
        "user_of_image": user_of_image,
        "class_names": np.array(names),
        "label_rows": np.repeat(np.arange(len(labels)), [len(row) for row in labels]),
        "label_columns": np.array([column[name] for name in flat], np.int32),
    }


def dataset_of(source: Images, index: Index) -> Dataset:
    """Returns FLAIR from its images and their index, by user and then in file order."""
    by_user = np.argsort(index["user_of_image"], kind="stable")
    splits = {}
    for name in set(index["splits"].tolist()):
        rows = by_user[(index["splits"] == name)[index["split_of_image"][by_user]]]
        position = np.full(len(source), -1)
        position[rows] = np.arange(len(rows))
        labelled = position[index["label_rows"]]
        shape = len(rows), len(index["class_names"])
        labels = multi_hot(labelled[labelled >= 0], index["label_columns"][labelled >= 0], shape)
        splits[name] = Split(source, rows, labels, index["users"][index["user_of_image"][rows]])
    return Dataset.from_splits(splits, index["class_names"].tolist())
