"""A table's labels, from one column of names or from one column for each class."""

import functools
import re
from typing import Any

from filmfed.console import log
from filmfed.errors import InputError, suggestion
from filmfed.imagesets.checks import some_of
from filmfed.imagesets.readers.annotations import Annotations, clean
from filmfed.imagesets.readers.tabular.cells import FLAGS, items_in, name_in
from filmfed.imagesets.readers.tabular.columns import PLURAL, clients_in, other_columns, parsed
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.tables import ABSENT, Table, column_key

_SIGNED_FLAGS = FLAGS | {"-1": False}


def annotations_of(
    table: Table, columns: dict[str, int], settings: DataSettings, splits: list[str]
) -> Annotations:
    """Returns the table's annotations, given its `columns` and each row's split.

    The labels come from a column of labels, or else from one column of zeros and ones a class.
    """
    if "label" not in columns:
        classes = list(dict.fromkeys(map(clean, settings.listed("label_columns"))))
        labels = _flags(table, columns, splits, classes)
        return Annotations(labels, splits, clients_in(table, columns, splits), classes)
    column = columns["label"]
    title = table.header[column]
    is_plural, separator = column_key(title) in PLURAL, settings.label_separator
    parse = functools.partial(items_in, commas_separate=is_plural, separator=separator)
    items = parsed(table, column, parse)
    if separator is None and all(isinstance(cell, str) for cell in table.columns[column]):
        _refuse_joined_names(table, title, items, settings)
    labels, classes = _without_indicators(table, items)
    found = Annotations(labels, splits, clients_in(table, columns, splits), classes)
    may_be_empty = settings.task == "multi_label" or any(len(names) > 1 for names in labels)
    labelled = {"train", *found.labelled_splits()}
    for row, (names, cell) in enumerate(zip(labels, table.columns[column], strict=True)):
        if not names and splits[row] in labelled and (cell is ABSENT or not may_be_empty):
            raise InputError(f"{table.where(row)} has no {title}.")
    return found


def _refuse_joined_names(
    table: Table, title: str, items: list[tuple[str, ...]], settings: DataSettings
) -> None:
    """Labels that spaces join would be read as one class for each combination."""
    if any(len(names) > 1 for names in items):
        return
    words = {names[0]: set(re.split(r"[\s,+&/]+", names[0])) for names in items if names}
    expects_several = settings.task == "multi_label" or column_key(title) == "tags"
    declared = set(settings.listed("classes"))
    is_plural = column_key(title).endswith(PLURAL)
    is_recombined = len(words) > len(set().union(*words.values()))
    for name, parts in words.items():
        are_classes = [part in words for part in parts]
        is_doubtful = all(are_classes) or (is_plural and (any(are_classes) or is_recombined))
        if len(parts) > 1 and name not in declared and (expects_several or is_doubtful):
            separator = re.findall("[,+&/]", name) or [" "]
            raise InputError(
                f"{table.where(items.index((name,)))}: {name!r} could be one label or several. "
                f"Give --label_separator={separator[0]!r} if it is several, or "
                "--label_separator='' if it is one."
            )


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
            "classes 0 and 1, or flag each of two classes. Write names, or one column per class."
        )
    once = {cell: tuple(dict.fromkeys(cell)) for cell in distinct}
    return [once.get(cell, ()) for cell in items], []


def _flag_in(cell: Any) -> str:
    """Spreadsheets and `numpy.savetxt` may write 1 as 1.00 or as 1.000e+00."""
    text = name_in(cell).lower().replace("\u2212", "-")
    return re.sub(r"^\+?(-?[01])(?:[.,]0*)?(?:e[-+]?0+)?$", r"\1", text)


def _class_columns(table: Table, names: list[str]) -> dict[int, str]:
    keys = [column_key(title) for title in table.header]
    for name in names:
        if (count := keys.count(column_key(name))) != 1:
            raise InputError(
                f"--label_columns names {name}, but {table.origin} has {count or 'no'} such "
                f"columns.{suggestion(name, table.header)}"
            )
    return {keys.index(column_key(name)): name for name in names}


def _flags(
    table: Table, columns: dict[str, int], splits: list[str], named: list[str]
) -> list[tuple[str, ...]]:
    """Returns each row's labels, from the `named` columns, or else from all that have no role."""
    classes = _class_columns(table, named) or {
        column: clean(table.header[column]) for column in other_columns(table, columns)
    }
    advice = (
        f"{table.origin} has no label column among: {', '.join(table.header)}. Name it as "
        "--label_column, or name the columns that each stand for a class as --label_columns."
    )
    if not classes:
        raise InputError(advice)
    cells = {column: parsed(table, column, _flag_in) for column in classes}
    labelled = {"train"}
    for flags in cells.values():
        labelled.update(split for split, flag in zip(splits, flags, strict=True) if flag)
    labels: list[tuple[str, ...]] = [()] * len(table)
    unused, seen = [], set()
    for column, flags in cells.items():
        name = classes[column]
        for row, flag in enumerate(flags):
            if splits[row] in labelled and flag not in _SIGNED_FLAGS and (flag or not named):
                fault = f"{table.where(row)}: {name} is {flag!r}, and neither 0 nor 1."
                raise InputError(fault if named else f"{advice} {fault}")
            if FLAGS.get(flag) and name not in labels[row]:
                labels[row] += (name,)
        seen.update(flags)
        if not any(map(FLAGS.get, flags)):
            unused.append(name)
    if {"-1", "0"} <= seen:  # In CheXpert, -1 means that a finding is uncertain.
        meaning = f"{table.origin} has both 0 and -1, and only a 1 counts as a label."
        if not named:
            raise InputError(f"{meaning} If that is right, name the classes as --label_columns.")
        log.info(meaning)
    if unused and not named and "train" in splits:
        log.warning(
            "%s: no image has the label %s, so it is left out of the classes.",
            table.origin,
            some_of(unused),
        )
    return labels
