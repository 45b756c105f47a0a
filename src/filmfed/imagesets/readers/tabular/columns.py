"""Finds a table's columns of images, labels, clients and splits, and parses the last two."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.checks import MISSING
from filmfed.imagesets.labels import split_in, split_named
from filmfed.imagesets.readers.tabular.cells import name_in
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.tables import Table, column_key

_Value = TypeVar("_Value")
PLURAL = ("labels", "classes", "tags")
# In order of preference, without case, spaces or punctuation.
_TITLES = {
    "image": (
        *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imagefile"),
        *("imagefilename", "imgpath", "imgname", "imgfile", "img", "fname", "paths", "images"),
        *("filepaths", "imgfilename", "samplepath", "imageid", "imageindex"),
    ),
    "label": ("label", *PLURAL, "class", "classname", "category", "finelabel", "labelname"),
    "client": ("client", "clientid", "user", "userid", "owner", "writer"),
    "split": ("split", "partition", "subset", "set"),
}
_ROLE_SETTINGS = tuple(f"{role}_column" for role in _TITLES)
COLUMN_SETTINGS = (*_ROLE_SETTINGS, "label_columns", "label_separator", "split_names")
_FLAG_OF_A_SPLIT = re.compile("(?:is|in|for)(?:train|val|test)(?:id|idation|ing)?(?:set|image)?")
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def titles_of(role: str, settings: DataSettings) -> Sequence[str]:
    """Returns the keys of the titles that a role's column may have, the best first."""
    named = getattr(settings, f"{role}_column")
    if role == "label" and settings.label_columns:
        return []
    if named is None:
        return _TITLES[role]
    return [column_key(named)] if named else []


def header_score(settings: DataSettings, keys: list[str]) -> int:
    """Returns how many roles a header of these `keys` would fill, or 0 if it has no images.

    The roles are "image", "label", "client" and "split", and the keys come from `column_key`.
    """
    found = {role for role in _TITLES if not set(titles_of(role, settings)).isdisjoint(keys)}
    return len(found) if "image" in found else 0


def find_columns(table: Table, settings: DataSettings) -> dict[str, int]:
    """Returns the position of the "image" column, and of any "label", "client" and "split"."""
    if not table.header:
        wanted = f"the column {settings.image_column}" if settings.image_column else "a path column"
        raise InputError(
            f"{table.origin} has no header with {wanted}. Its first line should be like "
            "path,label,client,split. For other titles, give --image_column and the like."
        )
    keys = [column_key(title) for title in table.header]
    columns = {}
    claimed = {column_key(getattr(settings, name) or "") for name in _ROLE_SETTINGS}
    claimed.update(map(column_key, settings.listed("label_columns")))
    for role in _TITLES:
        named = getattr(settings, f"{role}_column")
        found = [
            title
            for title in titles_of(role, settings)
            if title in keys and (named or title not in claimed)
        ]
        if named and table.header.count(named) == 1:
            columns[role] = table.header.index(named)
        elif found and keys.count(found[0]) > 1:
            raise InputError(f"{table.origin} has two columns named {found[0]}.")
        elif found:
            columns[role] = keys.index(found[0])
        elif named or role == "image":
            raise InputError(
                f"{table.origin} has no {named or 'path'} column among: {', '.join(table.header)}. "
                f"Name one as --{role}_column."
            )
    if "split" not in columns and settings.split_column is None:
        _refuse_hidden_splits(table, other_columns(table, columns))
    unused = [table.header[position] for position in other_columns(table, columns)]
    if "label" in columns and unused:
        log.info("%s: not using the columns %s.", table.origin, ", ".join(unused))
    return columns


def _refuse_hidden_splits(table: Table, columns: list[int]) -> None:
    """Rows that a column such as fastai's `is_valid` sets apart would be trained on."""
    for column in columns:
        title, cells = table.header[column], table.columns[column]
        texts = {cell for cell in cells if isinstance(cell, str)}
        named = {found[0] for found in map(split_in, texts) if found} if len(texts) < 10 else set()
        if {"train"} < named or _FLAG_OF_A_SPLIT.fullmatch(column_key(title)):
            raise InputError(
                f"{table.origin}: the column {title} seems to give splits. If it holds train, val "
                "and test, give it as --split_column, and otherwise add --split_names. To train on "
                "every row, give --split_column=''."
            )


def other_columns(table: Table, columns: dict[str, int]) -> list[int]:
    """Returns the positions of the columns that have a title and no role."""
    return [
        position
        for position, title in enumerate(table.header)
        if title and position not in columns.values() and not _PANDAS_INDEX.fullmatch(title)
    ]


def parsed(table: Table, column: int, parse: Callable[[Any], _Value]) -> list[_Value]:
    """Returns `parse` of each cell in a column. An error gains the row and the column."""
    parse_text = functools.cache(parse)
    values = []
    try:
        for cell in table.columns[column]:
            values.append(parse_text(cell) if isinstance(cell, str) else parse(cell))
    except InputError as error:
        raise InputError(f"{table.where(len(values))}, {table.header[column]}: {error}.") from None
    return values


def splits_in(
    table: Table, columns: dict[str, int], settings: DataSettings, of_files: list[str] | None = None
) -> list[str]:
    """Returns each row's split, given the `columns` from `find_columns`.

    `of_files` has the split of each row's file. A row in a file of test or validation data is never
    trained on.
    """
    splits = list(of_files or ["train"] * len(table))
    if "split" not in columns:
        if settings.split_names and set(splits) == {"train"}:
            raise InputError(f"--split_names needs a column of {table.origin} as --split_column.")
        return splits
    known = _named_splits(settings)
    for row, name in enumerate(parsed(table, columns["split"], name_in)):
        if name not in known:
            try:
                known[name] = split_named(name, table.where(row))
            except InputError as error:
                raise InputError(
                    f"{error} Say what each value means, as in --split_names=0=train,1=val,2=test."
                ) from None
        if splits[row] == "train":
            splits[row] = known[name]
    return splits


def _named_splits(settings: DataSettings) -> dict[str, str]:
    """Returns the split of each value. An entry without a value is that of its position."""
    named = {}
    for position, entry in enumerate(settings.listed("split_names")):
        value, has_value, split = entry.rpartition("=")
        named[name_in(value) if has_value else str(position)] = split_named(split, "--split_names")
    return named


def clients_in(table: Table, columns: dict[str, int], splits: list[str]) -> list[str]:
    """Returns each row's client. It may be "" outside the training split, or with no column."""
    if "client" not in columns:
        return [""] * len(table)
    clients = parsed(table, columns["client"], _client_in)
    for row, (client, split) in enumerate(zip(clients, splits, strict=True)):
        if not client and split == "train":
            raise InputError(f"{table.where(row)} has no {table.header[columns['client']]}.")
    return clients


def _client_in(cell: Any) -> str:
    name = name_in(cell)
    if re.fullmatch(r"\d[.,]\d+[eE]\+\d\d", name):  # Many ids would be rounded to this one.
        raise InputError(f"{name} has lost digits of an id. Save the column as text")
    return "" if name in MISSING else name
