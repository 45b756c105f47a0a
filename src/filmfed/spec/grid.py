"""The axes of --grid, and the points that they span."""

import csv
import dataclasses
import itertools
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from filmfed.errors import InputError, suggestion
from filmfed.settings import BUDGET_FLAGS, Settings, value_type

Point = dict[str, Any]
_Fields = Mapping[str, dataclasses.Field[Any]]
MAX_POINTS = 100_000
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SET_BY_THE_SWEEP = ("seed", "output_dir", "workers", "ray_address")
_NAMED_VALUE = re.compile(r"\s*(\w+)=(\w+):\s(.*)", re.S)


class GridPoint(Point):
    """The flags of one point of a grid.

    Attributes:
      place: The point's value on each axis. On an axis of named values, that is the name.
    """

    def __init__(self, flags: Mapping[str, Any], place: Mapping[str, Any]) -> None:
        super().__init__(flags)
        self.place = dict(place)


def place_of(point: Point) -> dict[str, Any]:
    """Returns a point's value on each axis. Where no grid made it, each flag is an axis."""
    return point.place if isinstance(point, GridPoint) else point


def joined(*points: Point) -> GridPoint:
    """Returns the point that has the flags and the axes of all these points."""
    return GridPoint(
        {name: value for point in points for name, value in point.items()},
        {name: value for point in points for name, value in place_of(point).items()},
    )


def grid_points(
    axes: Sequence[str], config_class: type[Settings], flag: str = "grid"
) -> list[Point]:
    """Returns every combination of the axes' values. Entries of one axis are joined.

    Args:
      axes: Each is FLAG=VALUE,VALUE,... where a value that holds a comma stands in double quotes.
        Or it is one named value of an axis that sets several flags: AXIS=NAME: FLAG=VALUE ...
      config_class: Whose fields the flags are.
      flag: The flag that gave the axes, for messages.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    values: dict[str, dict[Any, Point]] = {}
    for axis in axes:
        try:
            name, more = _entry(axis, fields)
        except InputError as error:
            raise InputError(f"--{flag}={axis}: {error}") from None
        known = values.setdefault(name, {})
        for label, flags in more:
            if repr(known.setdefault(label, flags)) != repr(flags) and name not in fields:
                raise InputError(f"--{flag} gives {name}={label} two meanings. Rename one.")
    set_by: dict[str, str] = {}
    for name, known in values.items():
        for each in (each for flags in known.values() for each in flags):
            # The two flags of a budget replace each other.
            if (
                other := set_by.setdefault("epsilon" if each in BUDGET_FLAGS else each, name)
            ) != name:
                raise InputError(
                    f"--{flag} cannot vary both {other} and {name}: they set one thing."
                )
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        raise InputError(f"--{flag} has {count:,} points. The most is {MAX_POINTS:,}.")
    along_axes = [
        [GridPoint(flags, {name: label}) for label, flags in known.items()]
        for name, known in values.items()
    ]
    return [joined(*parts) for parts in itertools.product(*along_axes)]


def _entry(axis: str, fields: _Fields) -> tuple[str, list[tuple[Any, Point]]]:
    """Returns the axis of one entry, and each of its values with the flags that it sets."""
    if (named := _NAMED_VALUE.fullmatch(axis)) and named[1] not in fields:
        try:
            pairs = [word.partition("=") for word in shlex.split(named[3])]
        except ValueError:
            raise InputError("a quote is never closed.") from None
        flags = {name: _values(name, [word], fields)[0] for name, _, word in pairs}
        return named[1], [(named[2], flags)]
    name, _, listed = axis.partition("=")
    name = name.strip().lstrip("-")
    try:
        words = next(csv.reader([listed], skipinitialspace=True, strict=True))
    except csv.Error:
        words = []
    return name, [(value, {name: value}) for value in _values(name, words or [""], fields)]


def _values(name: str, words: Sequence[str], fields: _Fields) -> list[Any]:
    if name not in fields or name in _SET_BY_THE_SWEEP:
        hint = " For seeds, use --seeds." if name == "seed" else suggestion(name, fields)
        raise InputError(f"{name} is not a flag that a sweep can vary.{hint}")
    kind = value_type(fields[name])
    try:
        return [_value_of(word.strip(), kind) for word in words]
    except (ValueError, KeyError):
        raise InputError(f"give {name} {kind.__name__} values, with commas.") from None


def _value_of(word: str, kind: type) -> Any:
    if not word:
        raise ValueError("The value is empty.")
    return _BOOLEANS[word.lower()] if kind is bool else kind(word)


def as_flags(point: Mapping[str, Any]) -> str:
    """Returns the flags that choose a point, quoted so that a shell reads them back."""
    return " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in point.items())
