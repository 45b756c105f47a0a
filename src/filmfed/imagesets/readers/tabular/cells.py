"""What one cell of a table says: a name, or labels in any of the ways that lists are written."""

import ast
import functools
import json
import math
import numbers
import re
import warnings
from typing import Any

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.readers.annotations import clean
from filmfed.imagesets.storage.tables import ABSENT

FLAGS = {"0": False, "1": True, "false": False, "true": True}
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
# One comma could be a decimal one.
_BARE_NUMBERS = re.compile(r"[\d.]+(?:(?:,? +[\d.]+)+|(?:,[\d.]+){2,})")
_CALL = re.compile(r"(?:np\.)?(?:array|tensor|list)\((\[.*\])(?:,\s*\w+=[^\[\]]*)?\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^'\"()]*)\)|np\.(True|False)_")
_QUOTED = re.compile(
    r"""(?:np\.\w+\()?[bu]?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)?(?:\s*,\s*|\s+|$)""", re.DOTALL
)
_OPENS_A_QUOTE = re.compile(r"""(?:^|,)\s*(?:np\.\w+\()?[bu]?['"]""")


def name_in(cell: Any) -> str:
    """Returns a cell as text, which is empty if it has no value. Both 3.0 and 3,0 give "3"."""
    if isinstance(cell, str):
        return _name_in_text(cell)
    if cell is None or cell is ABSENT:
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="surrogateescape")
    elif isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        if math.isnan(cell):
            return ""
    elif isinstance(cell, dict | list | tuple | set | np.ndarray):
        raise InputError("it holds a list or an object, where one name is needed")
    return _name_in_text(str(cell))


@functools.lru_cache(maxsize=2**17)  # Names recur, so this saves time and shares their memory.
def _name_in_text(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", clean(str(text)))


def items_in(
    cell: Any, commas_separate: bool = False, separator: str | None = None
) -> tuple[str, ...]:
    """Returns the entries of a label cell, in order and with any repeats.

    Args:
      cell: A value, a sequence of values, names joined by | or ;, numbers in a row, or a list as
        Python, JSON, NumPy or pandas writes it.
      commas_separate: Whether commas also join names. One may be part of a name, as in ImageNet's.
      separator: If given, the only thing that joins names. If it is empty, nothing does.

    Raises:
      InputError: With the cause alone, if it is a list that cannot be read for certain.
    """
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | set | frozenset):
        items = list(cell)
    elif not isinstance(cell, str) or separator == "":
        items = [cell]
    elif (body := _body_of_list(cell.strip())) is not None:
        items = _quoted_items(body) if _OPENS_A_QUOTE.search(body) else _bare_items(body)
    elif separator:
        items = cell.split(separator.strip() or None)  # Any kind of space counts as one.
    elif _BARE_NUMBERS.fullmatch(cell.strip()):
        items = _bare_items(cell)
    else:
        items = re.split("[|;,]" if commas_separate else "[|;]", cell)
    names = tuple(filter(None, map(name_in, items)))
    if len(names) > 1 and all(map(_NUMBER.fullmatch, names)):
        values = list(map(float, names))
        if all(0 <= value <= 1 for value in values) and any(value % 1 for value in values):
            raise InputError("it holds fractions, but a label is either there or not")
    return names


def _body_of_list(text: str) -> str | None:
    if call := _CALL.fullmatch(text):
        text = call[1]
    if text in ("()", "{}", "set()"):
        return ""
    body, brackets = _NUMPY_SCALAR.sub(r"\1\2", text[1:-1]).strip(), text[:1] + text[-1:]
    if brackets == "[]":
        return body
    # A name may well stand in round brackets, so these need quotes or numbers inside.
    has_numbers = "," in body and _are_numbers(body.replace(",", " ").split())
    if brackets in ("()", "{}") and (has_numbers or _OPENS_A_QUOTE.match(body)):
        return body
    if re.match(r"""\[\s*(['"]|[\d.]+(?:[\s,]|$))""", text):
        raise InputError("its list is not closed. If it holds commas, put quotes around the cell")
    return None


def _are_numbers(words: list[str]) -> bool:
    return all(_NUMBER.fullmatch(word) or word.lower() in FLAGS for word in words)


def _bare_items(body: str) -> list[str]:
    if "..." in body:
        raise InputError("its list was shortened with ... when it was saved")
    if re.search(r"[\[\]]", body):
        raise InputError("it holds a list of lists")
    words = re.sub("[,;|]", " ", body).split()
    if not _are_numbers(words):
        return re.split("[,;|]", body)
    return [re.sub(r"\.0*(e\+00)?$", "", word) for word in words]  # NumPy writes 1 as "1.".


def _quoted_items(body: str) -> list[Any]:
    items, start = [], 0
    while start < len(body):
        if not (item := _QUOTED.match(body, start)):
            raise InputError(f"its list cannot be read from {body[start : start + 20]!r} on")
        items.append(_unquoted(item[1]) if "\\" in item[1] else item[1][1:-1])
        start = item.end()
    return items


def _unquoted(literal: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes that mean nothing.
            is_json = literal[0] == '"' and "\\x" not in literal
            return str(json.loads(literal) if is_json else ast.literal_eval(literal))
    except (ValueError, SyntaxError):
        raise InputError(f"{literal} is not a valid string") from None
