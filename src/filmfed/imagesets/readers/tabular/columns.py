"""Finds a table's columns of images, labels, clients and splits, and parses them."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.checks import MISSING, some_of
from filmfed.imagesets.labels import split_in, split_named
from filmfed.imagesets.readers.annotations import Annotations, clean
from filmfed.imagesets.readers.tabular.cells import FLAGS, items_in, name_in
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.tables import ABSENT, Table, column_key

_Value = TypeVar("_Value")
_PLURAL = ("labels", "classes", "tags")
# In order of preference, without case, spaces or punctuation.
_TITLES = {
    "image": (
        *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imagefile"),
        *("imagefilename", "imgpath", "imgname", "imgfile", "img", "fname", "paths", "images"),
    ),
    "label": ("label", *_PLURAL, "class", "classname", "category", "finelabel"),
    "client": ("client", "clientid", "user", "userid", "owner", "writer"),
    "split": ("split", "partition", "subset", "set"),
}
COLUMN_SETTINGS = tuple(f"{role}_column" for role in _TITLES)
_FLAG_OF_A_SPLIT = re.compile("(?:is|in|for)(?:train|val|test)(?:id|idation|ing)?(?:set|image)?")
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def _titles(role: str, settings: DataSettings) -> Sequence[str]:
    named = getattr(settings, f"{role}_column")
    if named is None:
        return _TITLES[role]
    return [column_key(named)] if named else []


def header_score(settings: DataSettings, keys: list[str]) -> int:
    """Returns how many roles a header of these `keys` would fill, or 0 if it has no images.

    The roles are "image", "label", "client" and "split", and the keys come from `column_key`.
    """
    found = {role for role in _TITLES if not set(_titles(role, settings)).isdisjoint(keys)}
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
    claimed = {column_key(getattr(settings, name) or "") for name in COLUMN_SETTINGS}
    for role in _TITLES:
        named = getattr(settings, f"{role}_column")
        found = [
            title
            for title in _titles(role, settings)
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
        _refuse_hidden_splits(table, _other_columns(table, columns))
    unused = [table.header[position] for position in _other_columns(table, columns)]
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
                "and test, give it as --split_column. To train on every row, give "
                "--split_column=''."
            )


def _other_columns(table: Table, columns: dict[str, int]) -> list[int]:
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
    table: Table, columns: dict[str, int], of_files: list[str] | None = None
) -> list[str]:
    """Returns each row's split, given the `columns` from `find_columns`.

    `of_files` has the split of each row's file. A row in a file of test or validation data is never
    trained on.
    """
    splits = list(of_files or ["train"] * len(table))
    if "split" in columns:
        known: dict[str, str] = {}
        for row, name in enumerate(parsed(table, columns["split"], name_in)):
            if name not in known:
                known[name] = split_named(name, table.where(row))
            if splits[row] == "train":
                splits[row] = known[name]
    return splits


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


def annotations_of(
    table: Table, columns: dict[str, int], task: str | None, splits: list[str]
) -> Annotations:
    """Returns the table's annotations, given its `columns`, the `task` and each row's split.

    The labels come from a column of labels, or else from one column of zeros and ones a class.
    """
    if "label" not in columns:
        return Annotations(
            _flags(table, columns, splits), splits, clients_in(table, columns, splits)
        )
    column = columns["label"]
    title = table.header[column]
    is_plural = column_key(title) in _PLURAL
    items = parsed(table, column, functools.partial(items_in, commas_separate=is_plural))
    labels, classes = _without_indicators(table, items)
    found = Annotations(labels, splits, clients_in(table, columns, splits), classes)
    may_be_empty = task == "multi_label" or any(len(names) > 1 for names in labels)
    labelled = {"train", *found.labelled_splits()}
    for row, (names, cell) in enumerate(zip(labels, table.columns[column], strict=True)):
        if not names and splits[row] in labelled and (cell is ABSENT or not may_be_empty):
            raise InputError(f"{table.where(row)} has no {title}.")
    return found


def _without_indicators(
    table: Table, items: list[tuple[str, ...]]
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Turns lists such as [0, 1, 0] into the positions of their ones, and names those classes.

    Each cell's meaning is its own, and a column of mixed kinds is refused. So no row can change
    how another is read.
    """
    distinct = [cell for cell in dict.fromkeys(items) if cell]
    binary = [cell for cell in distinct if len(cell) > 1 and all(x.lower() in FLAGS for x in cell)]
    widest = max(binary, key=len, default=())
    if len(widest) > 2:
        fitting = {cell for cell in binary if len(cell) == len(widest)}
        if odd := [cell for cell in distinct if cell not in fitting]:
            raise InputError(
                f"{table.where(items.index(odd[0]))} is not a list of {len(widest)} zeros and "
                f"ones, as {table.unit} {table.numbers[items.index(widest)]} is."
            )
        classes = list(map(str, range(len(widest))))
        ones = {
            cell: tuple(name for name, x in zip(classes, cell, strict=True) if FLAGS[x.lower()])
            for cell in distinct
        }
        return [ones.get(cell, ()) for cell in items], classes
    unclear = binary if binary == distinct else [cell for cell in binary if cell[0] == cell[1]]
    if unclear:
        raise InputError(
            f"{table.where(items.index(unclear[0]))}: [{', '.join(unclear[0])}] could name the "
            "classes 0 and 1, or flag each of two classes. Write names, or one column a class."
        )
    once = {cell: tuple(dict.fromkeys(cell)) for cell in distinct}
    return [once.get(cell, ()) for cell in items], []


def _flag_in(cell: Any) -> str:
    """Spreadsheets and `numpy.savetxt` may write 1 as 1.00 or as 1.000e+00."""
    return re.sub(r"(?i)^([01])(?:[.,]0*)?(?:e[-+]?0+)?$", r"\1", name_in(cell))


def _flags(table: Table, columns: dict[str, int], splits: list[str]) -> list[tuple[str, ...]]:
    advice = (
        f"{table.origin} has no label column (see --label_column), nor a column of zeros and ones "
        "for each class"
    )
    if not (others := _other_columns(table, columns)):
        raise InputError(f"{advice}.")
    cells = {column: parsed(table, column, _flag_in) for column in others}
    labelled = {"train"}
    for flags in cells.values():
        labelled.update(split for split, flag in zip(splits, flags, strict=True) if flag)
    labels: list[tuple[str, ...]] = [()] * len(table)
    unused = []
    for column, flags in cells.items():
        name = clean(table.header[column])
        for row, flag in enumerate(flags):
            if splits[row] in labelled and flag.lower() not in FLAGS:
                raise InputError(
                    f"{advice}: on {table.unit} {table.numbers[row]}, {name} is {flag!r}."
                )
            if FLAGS.get(flag.lower()) and name not in labels[row]:
                labels[row] += (name,)
        if not any(FLAGS.get(flag.lower()) for flag in flags):
            unused.append(name)
    if unused:
        log.warning(
            "%s: no image has the label %s, so it is no class.", table.origin, some_of(unused)
        )
    return labels
