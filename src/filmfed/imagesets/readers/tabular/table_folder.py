"""A folder with tables in it. They give the labels, and the names of its folders do not."""

import collections
import dataclasses
import itertools
import os
import re
from pathlib import Path

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.checks import some_of
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.labels import split_in
from filmfed.imagesets.pixels import FileImages
from filmfed.imagesets.readers import folders
from filmfed.imagesets.readers.annotations import Annotations, dataset_of
from filmfed.imagesets.readers.layout import Layout
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.columns import titles_of
from filmfed.imagesets.readers.tabular.image_paths import ImageFinder
from filmfed.imagesets.readers.tabular.manifest import TABLE_SETTINGS, listed_in, open_table
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import has_images, is_image, walk
from filmfed.imagesets.storage.tables import SUFFIXES, Table, column_key

_TABLE_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix not in (".txt", ""))
_LISTED_IMAGE = re.compile(r"(\S+)(?:[ \t]+(\S+))?")
_MOST_TABLES = 30


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is a folder with a table at any depth."""
    return path.is_dir() and name != "mini_imagenet" and any(map(_is_table, walk(str(path))))


def _is_table(file: str) -> bool:
    # Excel keeps a lock file beside an open workbook.
    return file.lower().endswith(_TABLE_SUFFIXES) and not os.path.basename(file).startswith("~$")


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set that a folder's tables list, or by its folders if `layout` says so."""
    if "class" in Layout.parse(settings.layout).levels:
        return folders.read(path, settings)
    try:
        tables, left_out = _label_tables(path, settings)
        paths, annotations = listed_in_all(tables, path, settings)
    except InputError as error:
        if not has_images(path):
            raise
        raise InputError(
            f"{error}\nA table in the data's folder gives its labels. To take them from the names "
            "of the folders instead, give --layout, such as --layout=class/image."
        ) from None
    log.info("Reading the labels in %s.", some_of(table.origin for table in tables.values()))
    if settings.split_column is None and not _has_splits(tables["train"], settings):
        splits = _held_out_elsewhere(path, paths, annotations.splits)
        annotations = dataclasses.replace(annotations, splits=splits)
    return dataset_of(FileImages(paths, settings.pixel_max), annotations, str(path), left_out)


def listed_in_all(
    tables: dict[str, Table], folder: Path, settings: DataSettings
) -> tuple[list[str], Annotations]:
    """Returns the images in a folder that the tables of the splits list, and their annotations."""
    finder = ImageFinder(folder, settings)
    paths, annotations = [], Annotations([], [], [])
    for split, table in tables.items():
        listed, more = listed_in(table, finder, settings, split)
        paths += listed
        annotations += more
    return paths, annotations


def _label_tables(path: Path, settings: DataSettings) -> tuple[dict[str, Table], list[str]]:
    """Returns the table of each split, and phrases on the tables that are not used."""
    files = list(map(Path, filter(_is_table, walk(str(path)))))
    if len(files) > _MOST_TABLES:
        raise _several(path, [str(file) for file in files])
    by_split = collections.defaultdict(list)
    for file in files:
        found = filter(None, map(split_in, [file.stem, *file.relative_to(path).parts[-2::-1]]))
        by_split[next(found, ("", ""))[0]].append(file)
    if "train" not in by_split:
        by_split["train"] = by_split[""]
    by_split.pop("", None)
    if not by_split["train"]:
        raise InputError(f"{path} has no table of training images, only {files[0]}.")

    opened = {file: open_table(file, settings) for file in files}
    tables: dict[str, Table] = {}
    used: set[str] = set()
    for split in sorted(by_split, key=lambda name: name != "train"):
        named = [opened[file] for file in by_split[split] if str(file) not in used]
        listing = [table for table in named if _image_title(table, settings)]
        labelled = [table for table in listing if _has_labels(table, settings)]
        # A competition's table of test images has none of the training table's labels.
        if split != "train" and not labelled and _is_unlabelled(listing, tables["train"], settings):
            continue
        first, *others = labelled or listing or named[:1]
        joined = [table for table in opened.values() if _adds_to(first, table, settings)]
        used |= {table.origin for table in (first, *joined)}
        if any(table.origin not in used for table in others):
            raise _several(path, [table.origin for table in (first, *others)])
        tables[split] = _joined(first, [*joined, *_lists_of_values(first, settings)], settings)
    unused = [table for table in opened.values() if table.origin not in used]
    for table in unused:
        if _image_title(table, settings) and _has_splits(table, settings):
            raise _several(path, [tables["train"].origin, table.origin])
    names = some_of(table.origin for table in unused)
    return tables, [f"{names}, as no table of labels"] if unused else []


def _several(path: Path, names: list[str]) -> InputError:
    shown = some_of(os.path.relpath(name, path) for name in names)
    return InputError(f"{path} has several tables: {shown}. Give the one you mean as --data_path.")


def _keys(table: Table) -> list[str]:
    return [column_key(title) for title in table.header]


def _has_labels(table: Table, settings: DataSettings) -> bool:
    wanted = [*titles_of("label", settings), *map(column_key, settings.listed("label_columns"))]
    return not set(wanted).isdisjoint(_keys(table))


def _has_splits(table: Table, settings: DataSettings) -> bool:
    return not set(titles_of("split", settings)).isdisjoint(_keys(table))


def _is_unlabelled(listing: list[Table], train: Table, settings: DataSettings) -> bool:
    if not listing or _has_labels(train, settings):
        return True
    return all(len(table.header) == 1 for table in listing)


def _image_title(table: Table, settings: DataSettings) -> str:
    """Returns the title of the table's column of images, or "" if it has none."""
    titles = dict(zip(_keys(table), table.header, strict=True))
    return next((titles[key] for key in titles_of("image", settings) if key in titles), "")


def _images(table: Table, settings: DataSettings) -> list[str]:
    title = _image_title(table, settings)
    return list(map(str, table.columns[table.header.index(title)])) if title else []


def _adds_to(first: Table, other: Table, settings: DataSettings) -> bool:
    """Returns whether a table beside the first has further columns for the same images."""
    is_beside = os.path.dirname(first.origin) == os.path.dirname(other.origin)
    if not is_beside or set(other.header) <= set(first.header):
        return False
    images = sorted(_images(first, settings))
    return bool(images) and images == sorted(_images(other, settings))


def _joined(first: Table, others: list[Table], settings: DataSettings) -> Table:
    """Returns a table with the columns that other tables of the same images add to it."""
    header, columns, images = list(first.header), list(first.columns), _images(first, settings)
    for table in others:
        row_of = {image: row for row, image in enumerate(_images(table, settings))}
        for title, cells in zip(table.header, table.columns, strict=True):
            aligned = [cells[row_of[image]] if image in row_of else "" for image in images]
            if title not in header:
                header.append(title)
                columns.append(aligned)
            elif title and list(map(str, aligned)) != list(map(str, columns[header.index(title)])):
                raise InputError(
                    f"{first.origin} and {table.origin} differ in the column {title}. Give the "
                    "one you mean as --data_path."
                )
    return dataclasses.replace(first, header=header, columns=columns)


def _lists_of_values(table: Table, settings: DataSettings) -> list[Table]:
    """Returns the text files that a flag names as columns, such as CelebA's list of identities."""
    found = []
    for title in filter(None, (settings.client_column, settings.split_column)):
        file = Path(table.origin).parent / f"{title}.txt"
        if os.path.isfile(file) and column_key(title) not in _keys(table):
            rows = _listed_images(file)
            header = [_image_title(table, settings), title]
            columns = [list(rows), list(rows.values())]
            found.append(Table(str(file), header, columns, range(1, len(rows) + 1)))
    return found


def _listed_images(file: Path) -> dict[str, str]:
    """Returns the images that begin the lines of a text file, each with any value after it."""
    lines = open_table(file, DataSettings(image_column="")).columns[0]
    matches = filter(None, map(_LISTED_IMAGE.fullmatch, lines))
    return {match[1]: match[2] or "" for match in matches if is_image(match[1])}


def _held_out_elsewhere(folder: Path, paths: list[str], splits: list[str]) -> list[str]:
    """Returns the splits, with the images held out that a folder or a list of names holds out."""
    by_folder = folders.top_splits(folder)
    by_name: dict[str, str] = {}
    for file in sorted(folder.glob("[!.]*.txt")):
        if (named := split_in(file.stem)) and named[0] != "train":
            by_name |= dict.fromkeys(_listed_images(file), named[0])

    def split_of(path: str) -> str:
        parts = os.path.relpath(path, folder).split(os.sep)
        endings = itertools.accumulate(reversed(parts), lambda ending, part: f"{part}/{ending}")
        return next(filter(None, map(by_name.get, endings)), by_folder.get(parts[0], "train"))

    return [
        split_of(x) if split == "train" else split for x, split in zip(paths, splits, strict=True)
    ]


READER = Reader(
    form="a folder with tables",
    read=read,
    recognises=recognises,
    read_unlabelled=folders.read_unlabelled,
    heeds=("pixel_max", *TABLE_SETTINGS),
)
