"""The axes of --grid, and the points that they span."""

import csv
import dataclasses
import itertools
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from filmfed.errors import InputError, suggestion
from filmfed.settings import Settings, value_type

Point = dict[str, Any]
MAX_POINTS = 100_000
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SET_BY_THE_SWEEP = ("seed", "output_dir", "workers", "ray_address")


def grid_points(axes: Sequence[str], config_class: type[Settings]) -> list[Point]:
    """Returns every combination of the axes' values. Axes of one flag are joined.

    Args:
      axes: Each is FLAG=VALUE,VALUE,... A value that holds a comma stands in double quotes.
      config_class: Whose fields the flags are.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    values: dict[str, list[Any]] = {}
    for axis in axes:
        flag, _, listed = axis.partition("=")
        name = flag.strip().lstrip("-")
        if name not in fields or name in _SET_BY_THE_SWEEP:
            hint = " For seeds, use --seeds." if name == "seed" else suggestion(name, fields)
            raise InputError(f"--grid={axis}: {name} is not a flag that a sweep can vary.{hint}")
        kind = value_type(fields[name])
        try:
            words = next(csv.reader([listed], skipinitialspace=True, strict=True)) or [""]
            more = [_value_of(word.strip(), kind) for word in words]
        except (ValueError, KeyError, csv.Error):
            raise InputError(f"--grid={axis}: give {kind.__name__} values, with commas.") from None
        values[name] = list(dict.fromkeys([*values.get(name, []), *more]))
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        raise InputError(f"--grid has {count:,} points. The most is {MAX_POINTS:,}.")
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def _value_of(word: str, kind: type) -> Any:
    if not word:
        raise ValueError("The value is empty.")
    return _BOOLEANS[word.lower()] if kind is bool else kind(word)


def as_flags(point: Mapping[str, Any]) -> str:
    """Returns the flags that choose a point, quoted so that a shell reads them back."""
    return " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in point.items())
