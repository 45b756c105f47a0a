"""A table as the page and LaTeX show it: settings by name, units, and the columns that vary."""

import dataclasses
import math
from typing import Any

import pandas as pd

from filmfed.privacy.guarantee import rounded_up
from filmfed.reports.charts import short, words
from filmfed.reports.names import in_words
from filmfed.reports.tables import INTERVAL, Table, heading, is_bound, sentences

_MOST_ROWS = 1000
_NAME = ("command", "dataset", "backbone", "adaptation", "method", "shots", "privacy", "variant")
_LONGEST_UNBROKEN = 16


@dataclasses.dataclass(frozen=True)
class Column:
    """Holds a column as text. `kind` is its CSS class: "name", "number", "prose" or "word"."""

    heading: str
    cells: list[str]
    kind: str


@dataclasses.dataclass(frozen=True)
class Layout:
    """Holds what is drawn of a table.

    Attributes:
      note: The table's own, and the meaning of ± if it has any.
      facts: What holds for every row, by heading.
      columns: What differs between rows. There are none if the facts say it all.
      remarks: For each row, long texts to put under it.
      common_remarks: Long texts that hold for every row.
      rows_left_out: How many more rows the CSV file has.
    """

    note: str
    facts: dict[str, str]
    columns: list[Column]
    remarks: list[list[str]]
    common_remarks: list[str]
    rows_left_out: int


class Names:
    """Names the pooled settings by the parts in which they differ, such as backbone and method.

    Attributes:
      common: The parts that all settings share, by heading. The page gives them once.
    """

    def __init__(self, settings: pd.DataFrame) -> None:
        self._settings = settings
        self._parts = pd.DataFrame(
            {part: words(settings, part) for part in _NAME if part in settings},
            index=settings.get("setting"),
        )
        shared = [part for part in self._parts if self._parts[part].nunique() == 1]
        self.common = _filled({heading(part): self._parts[part].iloc[0] for part in shared})
        self._parts = self._parts.drop(columns=shared)

    def column(self, numbers: pd.Series, has_epsilon: bool) -> tuple[dict[str, str], Column]:
        """Returns what the settings with these `numbers` share, and a column of their names.

        If the table has a column of ε, as `has_epsilon` says, the names leave privacy out.
        """
        parts = self._parts.loc[numbers]
        if has_epsilon:
            parts = parts.drop(columns="privacy", errors="ignore")
        shared = [part for part in parts if parts[part].nunique() == 1]
        facts = _filled({heading(part): parts[part].iloc[0] for part in shared})
        names = [
            f"{number} {', '.join(filter(None, rest))}".strip()
            for number, *rest in parts.drop(columns=shared).itertuples()
        ]
        return facts, Column("Setting", names, "name")

    def words(self, column: str, value: str) -> str:
        """Returns a column's value in words, for tables whose rows are not settings."""
        if f"{column}_words" in self._settings:
            for found in self._settings.loc[self._settings[column] == value, f"{column}_words"]:
                return found
        return in_words(column, value)


def lay_out(table: Table, names: Names) -> Layout:
    """Returns a table as the page shows it, with what is the same in every row said once."""
    frame = table.frame.drop(columns=list(table.file_only))
    facts: dict[str, str] = {}
    columns = []
    if "setting" in frame:
        facts, name = names.column(frame.setting, has_epsilon="epsilon" in frame)
        columns.append(name)
        frame = frame.drop(columns=["setting", *_NAME], errors="ignore")
    columns += [
        _column(table, column, names)
        for column in frame
        if column not in table.remarks and not column.endswith(("_interval", "_words"))
    ]
    pinned = {_heading(table, column) for column in table.pinned}
    constant = [
        each for each in columns if len(set(each.cells)) == 1 and each.heading not in pinned
    ]
    has_intervals = frame.filter(regex="_interval$").notna().any(axis=None)
    facts |= _filled({column.heading: column.cells[0] for column in constant})
    varied = [
        dataclasses.replace(column, cells=column.cells[:_MOST_ROWS])
        for column in columns
        if column not in constant
    ]
    common = [column for column in table.remarks if frame[column].nunique() == 1]
    return Layout(
        note=sentences(table.note, f"± is {INTERVAL}." if has_intervals else ""),
        facts={name: value for name, value in facts.items() if names.common.get(name) != value},
        columns=varied,
        remarks=_remarks(table, [column for column in table.remarks if column not in common]),
        common_remarks=[text for column in common if (text := frame[column].iloc[0])],
        rows_left_out=max(0, len(frame) - _MOST_ROWS),
    )


def _filled(facts: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in facts.items() if value}


def _remarks(table: Table, columns: list[str]) -> list[list[str]]:
    """Where a setting has several rows with the same remark, it stands under the last."""
    frame = table.frame.head(_MOST_ROWS)
    is_repeated = frame.duplicated([frame.columns[0], *columns], keep="last")
    return [
        [] if repeated else [text for text in texts if text]
        for repeated, (_, *texts) in zip(is_repeated, frame[columns].itertuples(), strict=True)
    ]


def _heading(table: Table, column: str) -> str:
    return f"{heading(column)} (%)" if column in table.fractions else heading(column)


def _column(table: Table, column: str, names: Names) -> Column:
    values, title = table.frame[column], _heading(table, column)
    if column in table.fractions:
        return Column(title, _percentages(table.frame, column), "number")
    if pd.api.types.is_numeric_dtype(values):
        return Column(title, [_number(column, value) for value in values], "number")
    if f"{column}_words" in table.frame:
        cells = words(table.frame, column)
    else:
        known = {value: names.words(column, str(value)) for value in values.dropna().unique()}
        cells = [known.get(value, "") for value in values]
    return Column(title, cells, "prose" if max(map(len, cells)) > _LONGEST_UNBROKEN else "word")


def _percentages(frame: pd.DataFrame, column: str) -> list[str]:
    is_tiny = column.startswith("tpr") or frame[column].max() < 0.01
    digits = 2 if is_tiny else 1
    intervals = frame.get(f"{column}_interval", [math.nan] * len(frame))
    return [
        " ± ".join(f"{100 * number:z.{digits}f}" for number in pair if not pd.isna(number))
        for pair in zip(frame[column], intervals, strict=True)
    ]


def _number(column: str, value: Any) -> str:
    if pd.isna(value):
        return "unknown" if column.startswith("bytes_") else ""
    if is_bound(column):
        return "not private" if value == math.inf else rounded_up(float(value))
    if "bytes" in column:
        return short(value, "B")
    if column == "peak_rss_mb":
        return short(value * 2**20, "B")
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
