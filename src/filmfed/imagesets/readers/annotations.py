"""From labels, clients and splits by name, as folders and tables give them, to a data set."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.compact import multi_hot
from filmfed.imagesets.dataset import Dataset, Source, Split


@dataclasses.dataclass(frozen=True)
class Annotations:
    """Holds the labels, splits and clients of examples by name, with one entry an example.

    Attributes:
      labels: The names of each example's labels.
      splits: "train", "validation" or "test".
      clients: Each example's owner, or "" if it has none.
      classes: Their names in order, if the data declares them. Default: the labels, sorted.
    """

    labels: list[tuple[str, ...]]
    splits: list[str]
    clients: list[str]
    classes: Sequence[str] = ()

    def __add__(self, other: "Annotations") -> "Annotations":
        if self.labels and list(self.classes) != list(other.classes):
            raise InputError("The tables of the splits write their labels in different ways.")
        return Annotations(
            self.labels + other.labels,
            self.splits + other.splits,
            self.clients + other.clients,
            other.classes,
        )

    def labelled_splits(self) -> set[str]:
        """Returns the names of the splits in which some example has a label."""
        return set(itertools.compress(self.splits, self.labels))


def clean(text: str) -> str:
    """Returns the text without invisible differences, of spacing or of Unicode form."""
    if re.search("[\ud800-\udfff]", text):  # Python's escapes for bytes that are not UTF-8.
        raise InputError(f"the name {text!a} is not valid text")
    return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").split()))


def sorted_classes(names: Iterable[str]) -> list[str]:
    """Returns each name once: whole numbers by value, and then the others alphabetically."""

    def key(name: str) -> tuple[bool, int, str]:
        number = re.fullmatch(r"-?[0-9]{1,18}", name)
        return number is None, int(name) if number else 0, name

    return sorted(set(names), key=key)


def dataset_of(
    source: Source, annotations: Annotations, origin: str, left_out: Sequence[str] = ()
) -> Dataset:
    """Returns the data set of a source and its annotations, which messages call `origin`.

    It has class indices if every example has one label, and otherwise multi-hot rows. A split with
    no labels is dropped, and is added to the phrases in `left_out`.
    """
    labelled = annotations.labelled_splits()
    if "train" not in labelled:
        raise InputError(f"{origin} has no labelled training images.")
    split_names = np.array(annotations.splits, object)
    rows_of = {name: np.flatnonzero(split_names == name) for name in sorted(set(split_names))}
    names = annotations.classes or sorted_classes(itertools.chain.from_iterable(annotations.labels))
    column = {name: index for index, name in enumerate(names)}
    counts = np.fromiter(map(len, annotations.labels), np.int64)
    is_single = all(np.all(counts[rows_of[name]] == 1) for name in labelled)

    splits = {}
    for name in labelled:
        rows = rows_of[name]
        flat = [label for row in rows.tolist() for label in annotations.labels[row]]
        owners = np.repeat(np.arange(len(rows)), counts[rows])
        labels = np.array([column[label] for label in flat], np.int64)
        if not is_single:
            labels = multi_hot(owners, labels, (len(rows), len(names)))
        clients = [annotations.clients[row] for row in rows.tolist()]
        splits[name] = Split(source, rows, labels).owned_by(clients if any(clients) else None)
    unlabelled = [
        f"the {len(rows):,} images of the {name} split, which has no labels"
        for name, rows in rows_of.items()
        if name not in labelled
    ]
    source.check()
    dataset = Dataset.from_splits(splits, names)
    return dataclasses.replace(
        dataset, left_out=(*left_out, *unlabelled), has_declared_classes=bool(annotations.classes)
    )
