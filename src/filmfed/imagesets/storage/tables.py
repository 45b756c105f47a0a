"""Tables as people save them: CSV with any usual separator, Excel, JSON Lines and Parquet."""

import contextlib
import csv
import dataclasses
import itertools
import json
import operator
import re
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from filmfed.errors import InputError
from filmfed.files import read_text

MAX_TABLE_BYTES = 256 * 2**20
MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", "")
SUFFIXES = (*TEXT_SUFFIXES, ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods")
ABSENT = object()  # The cell of a JSON record that lacks the key.
_SEPARATORS = ",;\t|"
_HEADER_LINES = 50
_ROWS_AT_ONCE = 256  # Of a Parquet file, whose cells may be far larger than the file.
_ENCODINGS = (
    ", or name its encoding. Excel on Windows needs --encoding=cp1252 in Western Europe and the "
    "Americas. Elsewhere it is cp1250 (Central Europe), cp1251 (Cyrillic), cp932 (Japanese), gbk "
    "(Chinese) or cp949 (Korean)"
)

# From the keys of a row's cells to how much it looks like the header. 0: not at all.
Score = Callable[[list[str]], int]


@dataclasses.dataclass(frozen=True)
class Table:
    """Holds the cells of a table, by column.

    Attributes:
      origin: The file, for messages.
      header: A title for each column. Empty if a text file has none; each line is then one cell.
      columns: Text from CSV and Excel files, and any values from the others.
      numbers: Each row's number, as the user sees it.
      unit: What the numbers count.
    """

    origin: str
    header: list[str]
    columns: list[list[Any]]
    numbers: Sequence[int]
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, row: int) -> str:
        """Returns the file and the line or row number that messages give for a row."""
        return f"{self.origin}, {self.unit} {self.numbers[row]}"


def column_key(title: str) -> str:
    """Returns a column's title without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title.casefold())


def read_table(path: Path, score: Score, encoding: str | None = None) -> Table:
    """Returns the table in a file, whose suffix gives the format.

    In CSV and Excel files, the header is the early row to which `score` gives the most points.
    `encoding` is that of a text file without a byte-order mark.
    """
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _read_json_lines(path, _lines(path, encoding))
        case ".parquet":
            return read_parquet([path], str(path))
        case ".xlsx" | ".xlsm":
            return _read_excel(path, score)
        case ".xls" | ".ods":
            raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or CSV.")
    return _read_csv(path, _lines(path, encoding), score)


def _check_size(origin: str | Path, *, rows: int = 0, cells: int = 0, size: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{origin} has more than {MAX_ROWS:,} rows.")
    if cells > MAX_CELLS:
        raise InputError(f"{origin} has more than {MAX_CELLS:,} cells, counting empty ones.")
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{origin} is larger than {MAX_TABLE_BYTES >> 20} MiB when unpacked.")


@contextlib.contextmanager
def parquet_file(path: Path) -> Iterator[Any]:
    """Opens a `pyarrow.parquet.ParquetFile`, and reports any damage as an `InputError`."""
    import pyarrow
    import pyarrow.parquet

    try:
        with open(path, "rb") as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a readable Parquet file: {cause}") from None


def read_parquet(paths: Sequence[Path], origin: str, skip: str | None = None) -> Table:
    """Returns the rows of all the files, in order, as one table that messages call `origin`.

    The column `skip` keeps its title, but is not read.
    """
    columns: dict[str, list[Any]] = {}
    count, size = 0, 0
    for path in paths:
        with parquet_file(path) as file:
            titles = file.schema_arrow.names
            if columns and set(titles) != set(columns):
                raise InputError(f"{path} has other columns than {paths[0]}.")
            count += file.metadata.num_rows
            _check_size(origin, rows=count, cells=count * len(titles))
            for title in titles:
                cells = columns.setdefault(title, [])
                if title == skip:
                    continue
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[title]):
                    size += batch.nbytes
                    _check_size(origin, size=size)
                    cells += batch.column(0).to_pylist()
    return Table(origin, list(columns), list(columns.values()), range(1, count + 1), "row")


def _lines(path: Path, encoding: str | None) -> list[str]:
    text = read_text(path, MAX_TABLE_BYTES, encoding, _ENCODINGS)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    _check_size(path, rows=text.count("\n") - 1)
    return text.split("\n")


def _read_json_lines(path: Path, lines: list[str]) -> Table:
    """Each line is parsed by itself. pandas would choose a column's type from all of its rows."""
    columns: dict[str, list[Any]] = {}
    numbers: list[int] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(f"{path}, line {number} is not valid JSON: {cause}.") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number} must be one object, with one key per column.")
        for key in record:
            if key not in columns:
                _check_size(path, cells=len(lines) * (len(columns) + 1))
                columns[key] = [ABSENT] * len(numbers)
        for key, cells in columns.items():
            cells.append(record.get(key, ABSENT))
        numbers.append(number)
    return Table(str(path), list(columns), list(columns.values()), numbers)


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    """Returns the rows of each sheet as text. A row ends at its last cell that is not blank."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        _check_size(path, size=sum(part.file_size for part in parts))
    sheets: dict[str, list[list[str]]] = {}
    cells = 0
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Otherwise one far cell would widen every row.
            rows = sheets[sheet.title] = []
            for values in sheet.iter_rows(values_only=True):
                cells += len(values)
                _check_size(path, rows=len(rows), cells=cells)
                rows.append(_texts(values))
    return sheets


def _texts(values: Sequence[Any]) -> list[str]:
    from openpyxl.cell.cell import ERROR_CODES

    # A row may have thousands of empty cells, which this passes over without a Python loop.
    is_filled = map(operator.is_not, values, itertools.repeat(None))
    texts = {
        place: "#N/A" if values[place] in ERROR_CODES else str(values[place])
        for place in itertools.compress(range(len(values)), is_filled)
        if str(values[place]).strip()
    }
    return [texts.get(place, "") for place in range(max(texts, default=-1) + 1)]


def _read_excel(path: Path, score: Score) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles that openpyxl does not know.
            sheets = _sheets(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in many ways.
        raise InputError(f"{path} is not a readable Excel workbook: {error}") from None
    tables = {}
    for name, rows in sheets.items():
        ranks = [_rank(row, score) for row in rows[:_HEADER_LINES]]
        if any(points for points, _ in ranks):
            numbered = itertools.islice(enumerate(rows, 1), ranks.index(max(ranks)), None)
            tables[name] = _table_of(path, numbered, len(rows), "row", "Give its column a title.")
    if len(tables) > 1:
        raise InputError(
            f"{path} lists images on several sheets: {', '.join(tables)}. Put them on one, with a "
            "split column if they are splits."
        )
    return next(iter(tables.values()), Table(str(path), [], [[]], []))


def _rank(cells: list[str], score: Score) -> tuple[int, int]:
    keys = [column_key(cell) for cell in cells]
    return score(keys), sum(map(bool, keys))


def _read_csv(path: Path, lines: list[str], score: Score) -> Table:
    ranks = {
        (start, separator): _rank(line.split(separator), score)
        for start, line in enumerate(lines[:_HEADER_LINES])
        for separator in _SEPARATORS
    }
    start, separator = max(ranks, key=ranks.__getitem__)
    if not ranks[start, separator][0]:
        cells = {number: line.strip().strip('"') for number, line in enumerate(lines, 1)}
        filled = {number: cell for number, cell in cells.items() if cell}
        return Table(str(path), [], [list(filled.values())], list(filled))
    remedy = f"Put quotes around a cell that holds {separator!r}."
    return _table_of(path, _csv_rows(path, lines, start, separator), len(lines), "line", remedy)


def _csv_rows(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    ended = (f"{line}\n" for line in itertools.islice(lines, start, None))
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            # An open quote would swallow the rows after it without a word.
            last = start + reader.line_num
            if last > number and sum(line.count('"') for line in lines[number - 1 : last]) % 2:
                raise csv.Error("a quote is never closed")
            yield number, cells
            number = last + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number} is not valid CSV: {error}.") from None


def _table_of(
    path: Path, rows: Iterable[tuple[int, list[str]]], count: int, unit: str, remedy: str
) -> Table:
    """The first row is the header. Blank rows, comments and repeats of the header are skipped."""
    # Labels and clients recur, so each is kept once.
    stripped = ((number, [sys.intern(cell.strip()) for cell in row]) for number, row in rows)
    _, header = next(stripped)
    while header and not header[-1]:
        header.pop()
    _check_size(path, cells=count * len(header))
    columns: list[list[str]] = [[] for _ in header]
    numbers = []
    for number, row in stripped:
        is_comment = len(row) > 0 and row[0].startswith("# ") and not any(row[1:])
        if not any(row) or is_comment or row[: len(header)] == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, {unit} {number} has more cells than the header's {len(header)}. {remedy}"
            )
        for column, cell in zip(columns, itertools.chain(row, itertools.repeat("")), strict=False):
            column.append(cell)
        numbers.append(number)
    return Table(str(path), header, columns, numbers, unit)
