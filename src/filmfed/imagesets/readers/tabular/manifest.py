"""Manifests: a row an image, with its path, its labels, and perhaps a client and a split."""

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.checks import checked
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.pixels import BytesImages, FileImages, checked_images
from filmfed.imagesets.readers.annotations import Annotations, dataset_of
from filmfed.imagesets.readers.layout import Layout
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.columns import (
    COLUMN_SETTINGS,
    find_columns,
    header_score,
    splits_in,
)
from filmfed.imagesets.readers.tabular.image_paths import ImageFinder
from filmfed.imagesets.readers.tabular.labels import annotations_of
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import is_image
from filmfed.imagesets.storage.tables import SUFFIXES, TEXT_SUFFIXES, Table, read_table

TABLE_SETTINGS = (*COLUMN_SETTINGS, "image_dir", "layout", "encoding")


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is a file with the suffix of a table, or with none."""
    return path.is_file() and path.suffix.lower() in SUFFIXES


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set that a manifest lists."""
    finder = ImageFinder(path.parent, settings)
    paths, annotations = listed_in(open_table(path, settings), finder, settings)
    return dataset_of(FileImages(paths, settings.pixel_max), annotations, str(path))


def read_unlabelled(path: Path, settings: DataSettings, split: str) -> tuple[Source, np.ndarray]:
    """Returns a source and all its rows: the listed images of `split`, or else of training.

    A plain list of paths, with no header, will do.
    """
    table = open_table(path, settings)
    is_plain_list = len(table.columns) > len(table.header) and all(map(is_image, table.columns[0]))
    columns = {"image": 0} if is_plain_list else find_columns(table, settings)
    paths = ImageFinder(path.parent, settings).paths(table, columns["image"], path.parent)
    splits = splits_in(table, columns, settings)
    wanted = split if split in splits else "train"
    chosen = [file for file, name in zip(paths, splits, strict=True) if name == wanted]
    return checked_images(chosen, settings.pixel_max), np.arange(len(chosen))


def listed_in(
    table: Table, finder: ImageFinder, settings: DataSettings, split: str = "train"
) -> tuple[list[str], Annotations]:
    """Returns the paths of the images that a manifest lists, and their annotations.

    Args:
      table: The manifest, from `open_table`.
      finder: It knows where the images may lie.
      settings: They may name its columns, its task, and the layout of its paths.
      split: The split of the whole file. Only under "train" can a column of splits override it.
    """
    columns = find_columns(table, settings)
    paths = finder.paths(table, columns["image"], Path(table.origin).parent, split)
    splits = splits_in(table, columns, settings, [split] * len(table))
    if not settings.layout:
        return paths, annotations_of(table, columns, settings, splits)
    roles = _roles_in_paths(table, paths, Layout.parse(settings.layout))
    splits = [x.get("split", y) if y == "train" else y for x, y in zip(roles, splits, strict=True)]
    found = annotations_of(table, columns, settings, splits)
    clients = [x.get("client", y) for x, y in zip(roles, found.clients, strict=True)]
    return paths, dataclasses.replace(found, clients=clients)


def _roles_in_paths(table: Table, paths: list[str], layout: Layout) -> list[dict[str, str]]:
    """Returns what the last folders of each path say of its client and its split."""
    if "class" in layout.levels or not {"client", "split"} & set(layout.levels):
        raise InputError(
            f"{table.origin} gives the labels, so {layout} can name only the client and the split."
        )
    found = []
    for row, path in enumerate(paths):
        folders = path.split(os.sep)[-1 - len(layout.levels) : -1]
        if (roles := layout.roles_of(folders, table.where(row))) is None:
            raise InputError(f"{table.where(row)}: {path} does not end as {layout} says.")
        found.append(roles)
    return found


def from_dataframe(
    frame: Any,
    folder: str | os.PathLike[str] = ".",
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    label_columns: str | None = None,
    label_separator: str | None = None,
    client_column: str | None = None,
    split_column: str | None = None,
    split_names: str | None = None,
    task: str | None = None,
    pixel_max: float | None = None,
) -> Dataset:
    """Builds a data set from a pandas DataFrame that is laid out as a manifest.

    Args:
      frame: A row an image. An image is a path, or the bytes of an image file. A label cell is
        a name, a number, or a list of them.
      folder: Where relative paths start.
      image_column: The title of the images' column. Default: a usual one, such as "path".
      label_column: That of the labels. Default: "label" or the like, or one column a class.
      label_columns: Instead, the columns that each stand for a class, as one line of CSV.
      label_separator: What stands between the labels in one cell. Default: | or ;.
      client_column: That of the owners' ids. Default: "client" or the like. "" means none.
      split_column: That of the splits. Default: "split" or the like. "" means none.
      split_names: What that column's values mean, as in "0=train,1=test".
      task: "single_label" or "multi_label". Default: as the labels are written.
      pixel_max: The value of white in images of more than 8 bits.
    """
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise InputError(f"from_dataframe takes a pandas DataFrame, not a {type(frame).__name__}.")
    settings = DataSettings(
        image_column=image_column,
        label_column=label_column,
        label_columns=label_columns,
        label_separator=label_separator,
        split_names=split_names,
        client_column=client_column,
        split_column=split_column,
        task=task,
        pixel_max=pixel_max,
    )
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    cells = [
        column.astype(object).where(column.notna(), None).tolist() for _, column in frame.items()
    ]
    table = Table("The DataFrame", list(map(str, frame.columns)), cells, range(len(frame)), "row")
    columns = find_columns(table, settings)
    annotations = annotations_of(table, columns, settings, splits_in(table, columns, settings))
    # Hugging Face's frames hold each file as {"bytes": ..., "path": ...}.
    images: list[Any] = [
        cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells[columns["image"]]
    ]
    source: Source
    if all(isinstance(image, bytes) for image in images):
        source = BytesImages(images, settings.pixel_max)
    else:
        root = Path(os.path.abspath(os.path.expanduser(folder)))
        paths = ImageFinder(root, settings).paths(table, columns["image"], root)
        source = FileImages(paths, settings.pixel_max)
    return checked(dataset_of(source, annotations, table.origin), table.origin, "a DataFrame", task)


def open_table(path: Path, settings: DataSettings) -> Table:
    """Returns a manifest's cells. Its header is empty if no early line has a column of images."""
    table = read_table(path, functools.partial(header_score, settings), settings.encoding)
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return table
    for column in table.columns:
        for row, cell in enumerate(column):
            if "\n" in cell and _holds_a_row(cell, len(table.header)):
                raise InputError(
                    f"{table.where(row)} opens a quote that swallows the rows after it."
                )
    return table


def _holds_a_row(cell: str, width: int) -> bool:
    """Whether a cell of several lines goes on with an image's name, or with a whole row."""
    _, *later_lines = cell.split("\n")
    rows = [re.split(r"\s*[,;\t|]", line.strip()) for line in later_lines]
    names_an_image = any(is_image(word) for row in rows for word in row)
    return names_an_image or (cell.endswith('"') and any(len(row) == width for row in rows))


READER = Reader(
    form="a manifest",
    read=read,
    recognises=recognises,
    read_unlabelled=read_unlabelled,
    heeds=("pixel_max", *TABLE_SETTINGS),
)
