"""Parquet files that hold the images themselves, as Hugging Face's image sets do."""

import dataclasses
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.checks import some_of
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.labels import split_in
from filmfed.imagesets.readers.annotations import Annotations, dataset_of
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.columns import (
    COLUMN_SETTINGS,
    clients_in,
    find_columns,
    parsed,
    splits_in,
)
from filmfed.imagesets.readers.tabular.labels import annotations_of
from filmfed.imagesets.readers.tabular.parquet_images import ParquetImages, image_columns
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import walk
from filmfed.imagesets.storage.tables import Table, parquet_file, read_parquet

_FILES_SEARCHED = 1_000  # So that a large folder of images is not listed twice.
_SHARD = re.compile(r"(.*?)-(\d{5})-of-(\d{5})\b.*")


@dataclasses.dataclass(frozen=True)
class ParquetSet:
    """Holds the rows of some Parquet files.

    Attributes:
      table: Every column but the images.
      columns: The position of each role's column, from `find_columns`.
      splits: Each row's split.
      images: Each row's image.
      class_names: For each column of class indices, the names that the files give them.
      left_out: The files that belong to no split.
    """

    table: Table
    columns: dict[str, int]
    splits: list[str]
    images: ParquetImages
    class_names: dict[str, list[str]]
    left_out: list[str]


def first_file(path: Path) -> Path | None:
    """Returns the first Parquet file of images at or under a path, or None."""
    files = itertools.islice(walk(str(path)), _FILES_SEARCHED) if path.is_dir() else [str(path)]
    found = (Path(file) for file in files if file.lower().endswith(".parquet"))
    return next(filter(image_columns, found), None)


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether there is a Parquet file of images at or under the path."""
    return first_file(path) is not None


def open_set(path: Path, settings: DataSettings) -> ParquetSet:
    """Returns the rows of the files at a path. The images are unpacked on first use."""
    split_of_file, left_out = _files(path)
    files = list(split_of_file)
    candidates = image_columns(files[0])
    class_names = _class_names(files[0])
    image = settings.image_column or next(iter(candidates), "")
    if image not in candidates or (len(candidates) > 1 and not settings.image_column):
        raise InputError(
            f"{path} has images in: {', '.join(candidates)}. Give one as --image_column."
        )
    changes: dict[str, Any] = {"image_column": image}
    is_named = settings.label_column is not None or settings.label_columns
    if not is_named and len(class_names) == 1 and "split" not in class_names:
        changes["label_column"] = next(iter(class_names))
    table = read_parquet(files, str(path), skip=image)
    columns = find_columns(table, DataSettings.from_recorded(settings.recorded() | changes))
    if "split" in columns and (names := class_names.get(table.header[columns["split"]])):
        table.columns[columns["split"]] = [
            names[index] for index in table.columns[columns["split"]]
        ]
    of_files = []
    for file, split in split_of_file.items():
        if _class_names(file) != class_names:
            raise InputError(f"{file} names other classes than {files[0]}.")
        with parquet_file(file) as opened:
            of_files += [split] * opened.metadata.num_rows
    images = ParquetImages(files, image, settings.pixel_max)
    return ParquetSet(
        table, columns, splits_in(table, columns, settings, of_files), images, class_names, left_out
    )


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set in the Parquet files at a path, with any classes that they declare."""
    found = open_set(path, settings)
    table, columns, splits = found.table, found.columns, found.splits
    names = found.class_names.get(table.header[columns["label"]]) if "label" in columns else None
    if not names:
        annotations = annotations_of(table, columns, settings, splits)
        return dataset_of(found.images, annotations, str(path), found.left_out)
    # Classes go by their indices until the end, since two may share a name.
    indices = list(map(str, range(len(names))))
    labels = declared_labels(table, columns["label"], indices)
    annotations = Annotations(labels, splits, clients_in(table, columns, splits), indices)
    labelled = annotations.labelled_splits()
    for row, cell in enumerate(table.columns[columns["label"]]):
        if not labels[row] and not isinstance(cell, list) and splits[row] in labelled:
            raise InputError(f"{table.where(row)} has no {table.header[columns['label']]}.")
    dataset = dataset_of(found.images, annotations, str(path), found.left_out)
    return dataclasses.replace(dataset, class_names=tuple(names))


def read_unlabelled(path: Path, settings: DataSettings, split: str) -> tuple[Source, np.ndarray]:
    """Returns the images, and the rows of `split`, or else of training, or else all rows."""
    found = open_set(path, settings)
    wanted = split if split in found.splits else "train"
    rows = np.flatnonzero(np.array(found.splits, object) == wanted)
    return found.images, rows if len(rows) else np.arange(len(found.images))


def declared_labels(table: Table, column: int, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns each row's labels by their `names`, from a column of one class index or several.

    Hugging Face writes -1 for no label.
    """

    def names_in(cell: Any) -> tuple[str, ...]:
        indices = [i for i in (cell if isinstance(cell, list) else [cell]) if i not in (None, -1)]
        if not all(index in range(len(names)) for index in indices):
            raise InputError(f"{cell} is not among the indices of {len(names)} classes")
        return tuple(dict.fromkeys(names[int(index)] for index in indices))

    return parsed(table, column, names_in)


def _class_names(path: Path) -> dict[str, list[str]]:
    """From the features that the `datasets` library stores in a file's schema."""
    with parquet_file(path) as file:
        stored = (file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
    names = {}
    try:
        for title, feature in json.loads(stored).get("info", {}).get("features", {}).items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if inner.get("_type") == "ClassLabel":
                names[title] = list(map(str, inner["names"]))
    except (ValueError, AttributeError, LookupError, TypeError):
        raise InputError(f"{path} has a damaged description of its features.") from None
    return names


def _files(path: Path) -> tuple[dict[Path, str], list[str]]:
    """Each file's split, by its name or its folder's, and a note of the files that have none."""
    if path.is_file():
        return {path: "train"}, []
    files = [Path(file) for file in walk(str(path)) if file.lower().endswith(".parquet")]
    split_of_file, folders = {}, set()
    for file in filter(image_columns, files):
        shard = _SHARD.fullmatch(file.stem)
        if shard and len(list(file.parent.glob(f"{shard[1]}-?????-of-*"))) != int(shard[3]):
            raise InputError(
                f"{file.parent} does not hold the {int(shard[3])} files of {shard[1]}."
            )
        by_name = split_in(shard[1] if shard else file.stem)
        by_folder = split_in(file.parent.name) if file.parent != path else None
        found = by_name or by_folder
        split_of_file[file] = found[0] if found else ""
        folders.add(file.parent.parent if by_folder else file.parent)
    unnamed = [file.name for file, split in split_of_file.items() if not split]
    if len(unnamed) == len(split_of_file):
        split_of_file = dict.fromkeys(split_of_file, "train")
        log.info("%s: no file's name gives a split.", path)
        unnamed = []
    if len(folders) > 1:
        names = some_of(str(folder.relative_to(path)) for folder in sorted(folders))
        raise InputError(
            f"{path} holds several sets: {names}. Add one to --data_path or --dataset_name."
        )
    left_out = [f"{some_of(unnamed)}, of no known split"] if unnamed else []
    return {file: split for file, split in split_of_file.items() if split}, left_out


READER = Reader(
    form="Parquet files",
    read=read,
    recognises=recognises,
    read_unlabelled=read_unlabelled,
    heeds=("pixel_max", *COLUMN_SETTINGS),
)
