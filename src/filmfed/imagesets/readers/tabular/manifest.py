"""Manifests: a row an image, with its path, its labels, and perhaps a client and a split."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.checks import checked
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.pixels import BytesImages, FileImages, checked_images
from filmfed.imagesets.readers.annotations import Annotations, dataset_of
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.columns import (
    COLUMN_SETTINGS,
    annotations_of,
    find_columns,
    header_score,
    splits_in,
)
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import is_image
from filmfed.imagesets.storage.tables import SUFFIXES, TEXT_SUFFIXES, Table, read_table


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is a file with the suffix of a table."""
    return path.is_file() and path.suffix.lower() in SUFFIXES


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set that a manifest lists."""
    paths, annotations = read_manifest(path, settings)
    return dataset_of(FileImages(paths, settings.pixel_max), annotations, str(path))


def read_unlabelled(path: Path, settings: DataSettings, split: str) -> tuple[Source, np.ndarray]:
    """Returns a source and all its rows: the listed images of `split`, or else of training.

    A plain list of paths, with no header, will do.
    """
    table = _table(path, settings)
    is_plain_list = len(table.columns) > len(table.header) and all(map(is_image, table.columns[0]))
    columns = {"image": 0} if is_plain_list else find_columns(table, settings)
    paths = _paths(table, columns["image"], path.parent)
    splits = splits_in(table, columns)
    wanted = split if split in splits else "train"
    chosen = [file for file, name in zip(paths, splits, strict=True) if name == wanted]
    return checked_images(chosen, settings.pixel_max), np.arange(len(chosen))


def read_manifest(
    path: Path, settings: DataSettings, locate: Callable[[str], str] = str, split: str = "train"
) -> tuple[list[str], Annotations]:
    """Returns the paths of the images that a manifest lists, and their annotations.

    Args:
      path: The manifest. Paths in it are relative to its folder.
      settings: They may name its columns and its task.
      locate: A function that turns a cell into a path.
      split: The split of the whole file. Only under "train" can a column of splits override it.
    """
    table = _table(path, settings)
    columns = find_columns(table, settings)
    splits = splits_in(table, columns, [split] * len(table))
    annotations = annotations_of(table, columns, settings.task, splits)
    return _paths(table, columns["image"], path.parent, locate), annotations


def from_dataframe(
    frame: Any,
    folder: str | os.PathLike[str] = ".",
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    client_column: str | None = None,
    split_column: str | None = None,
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
      client_column: That of the owners' ids. Default: "client" or the like. "" means none.
      split_column: That of the splits. Default: "split" or the like. "" means none.
      task: "single_label" or "multi_label". Default: as the labels are written.
      pixel_max: The value of white in images of more than 8 bits.
    """
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise InputError(f"from_dataframe takes a pandas DataFrame, not a {type(frame).__name__}.")
    settings = DataSettings(
        image_column=image_column,
        label_column=label_column,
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
    annotations = annotations_of(table, columns, task, splits_in(table, columns))
    # Hugging Face's frames hold each file as {"bytes": ..., "path": ...}.
    images: list[Any] = [
        cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells[columns["image"]]
    ]
    source: Source
    if all(isinstance(image, bytes) for image in images):
        source = BytesImages(images, settings.pixel_max)
    else:
        paths = _paths(table, columns["image"], Path(folder).expanduser().absolute())
        source = FileImages(paths, settings.pixel_max)
    return checked(dataset_of(source, annotations, table.origin), table.origin, "a DataFrame", task)


def _table(path: Path, settings: DataSettings) -> Table:
    table = read_table(path, functools.partial(header_score, settings))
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


def _spellings(path: str) -> Iterator[str]:
    """A file's name may be composed, decomposed as on macOS, or in Windows-1252."""
    yield path
    yield from (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
    yield os.fsdecode(path.encode("cp1252", "backslashreplace"))


def _paths(
    table: Table, column: int, folder: Path, locate: Callable[[str], str] = str
) -> list[str]:
    first_row: dict[str, int] = {}
    for row, cell in enumerate(table.columns[column]):
        if not isinstance(cell, str | os.PathLike) or not (cell := str(cell).strip()):
            raise InputError(f"{table.where(row)}: the path is empty, or is not text.")
        wanted = os.path.normpath(os.path.join(str(folder), locate(cell.replace("\\", "/"))))
        path = next(filter(os.path.isfile, _spellings(wanted)), None)
        if path is None:
            raise InputError(f"{table.where(row)}: there is no file {wanted}.")
        if first_row.setdefault(path, row) != row:
            raise InputError(
                f"{table.where(row)} repeats {cell} from {table.unit} "
                f"{table.numbers[first_row[path]]}. List an image once, with | between its labels."
            )
    return list(first_row)


READER = Reader(
    form="a manifest",
    read=read,
    recognises=recognises,
    read_unlabelled=read_unlabelled,
    heeds=("pixel_max", *COLUMN_SETTINGS),
)
