"""Frozen, self-checking settings. Each field is also a flag, and each class a group in --help."""

import dataclasses
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from filmfed.errors import InputError, suggestion
from filmfed.memory import require_memory

_Value = TypeVar("_Value")

BUDGET_FLAGS = ("epsilon", "noise_multiplier")  # Two ways to say one thing.
_LARGEST_INTEGER = 2**63 - 1  # NumPy and TensorFlow hold no more.
_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def setting(
    default: _Value,
    description: str,
    *,
    choices: Sequence[str] = (),
    may_change: bool = False,
    secret: bool = False,
    fallback: Any = None,
    least_bytes: Callable[[int], int] | None = None,
    **bounds: float,
) -> _Value:
    """Declares a field.

    Args:
      default: The value when none is given.
      description: The flag's help.
      choices: The only values allowed.
      may_change: Whether a resumed run may use another value, as with settings of speed.
      secret: Whether run folders record only that it was set.
      fallback: What a default of None stands for, unless `auto` chooses the value.
      least_bytes: From a value to the least memory that a run with it takes. A value that cannot
        fit is refused at once.
      **bounds: Any of `at_least`, `above`, `at_most` and `below`. A float may be infinite only
        where `at_most` says so.
    """
    metadata = {
        "description": description,
        "choices": tuple(choices),
        "may_change": may_change,
        "fallback": fallback,
        "secret": secret,
        "least_bytes": least_bytes,
        "bounds": bounds,
    }
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


def value_type(field: dataclasses.Field[Any]) -> type:
    """Returns a field's type without any `| None`: bool, int, float, str or tuple."""
    optional = isinstance(field.type, types.UnionType)
    declared: Any = typing.get_args(field.type)[0] if optional else field.type
    return typing.get_origin(declared) or declared


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks every field on construction. Subclasses add the checks that span fields."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                is_absent = value is None and isinstance(field.type, types.UnionType)
                object.__setattr__(self, field.name, None if is_absent else _checked(field, value))

    @classmethod
    def names(cls) -> list[str]:
        """Returns the names of all the fields."""
        return list(cls.__dataclass_fields__)

    @classmethod
    def binding(cls) -> list[str]:
        """Returns the names of the fields that a resumed run may not change."""
        return [field.name for field in dataclasses.fields(cls) if not field.metadata["may_change"]]

    @classmethod
    def fallback(cls, name: str) -> Any:
        """Returns what a field stands for when it is None, if that is always the same."""
        return cls.__dataclass_fields__[name].metadata["fallback"]

    @classmethod
    def defaults(cls, *, with_fallbacks: bool = False) -> dict[str, Any]:
        """Returns each field's default by its name, or if asked what a None stands for."""
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        if with_fallbacks:
            defaults |= {name: cls.fallback(name) for name in defaults if defaults[name] is None}
        return defaults

    def value_of(self, name: str) -> Any:
        """Returns the field of this name."""
        return getattr(self, name)

    def is_given(self, name: str) -> bool:
        """Returns whether there is such a field, and it differs from its default."""
        field = self.__dataclass_fields__.get(name)
        return field is not None and getattr(self, name) != field.default

    def changed(self, **values: Any) -> Self:
        """Returns a checked copy with these values. One way to state a budget clears the other."""
        if any(values.get(name) is not None for name in BUDGET_FLAGS):
            values = dict.fromkeys(BUDGET_FLAGS) | values
        return dataclasses.replace(self, **values) if values else self

    def recorded(self) -> dict[str, Any]:
        """Returns the fields by name. Of a secret one, it says only whether it is set."""
        return {
            field.name: self.is_given(field.name)
            if field.metadata["secret"]
            else getattr(self, field.name)
            for field in dataclasses.fields(self)
        }

    @classmethod
    def from_recorded(cls, recorded: Mapping[str, Any]) -> Self:
        """Returns the fields of this class among stored flags. Secret and absent ones default."""
        values = {}
        for field in dataclasses.fields(cls):
            if field.name in recorded and not field.metadata["secret"]:
                value = recorded[field.name]
                is_infinite = value == "inf" and value_type(field) is float
                values[field.name] = math.inf if is_infinite else value
        return cls(**values)


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    kind, name = value_type(field), field.name
    accepted: Any = {
        int: numbers.Integral,
        float: numbers.Real,
        str: (str, os.PathLike),
        tuple: (tuple, list),
    }.get(kind, kind)
    if not isinstance(value, accepted):
        raise InputError(f"--{name} must be of type {kind.__name__}, not {value!r}.")
    try:
        value = kind(value)
    except OverflowError:
        raise InputError(f"--{name} must be a finite number.") from None
    if kind is int and abs(value) > _LARGEST_INTEGER and not field.metadata["secret"]:
        raise InputError(f"--{name} is too large. No integer may pass {_LARGEST_INTEGER}.")
    if kind is str and "\0" in value:
        raise InputError(f"--{name} must not hold a null character.")
    choices, bounds = field.metadata["choices"], field.metadata["bounds"]
    if choices and value not in choices:
        raise InputError(
            f"--{name} must be one of {', '.join(choices)}, not {value!r}."
            + suggestion(value, choices)
        )
    if kind is float and not math.isfinite(value) and value != bounds.get("at_most"):
        raise InputError(f"--{name} must be a finite number, not {value}.")
    for relation, bound in bounds.items():
        if not _BOUNDS[relation](value, bound):
            raise InputError(f"--{name} must be {relation.replace('_', ' ')} {bound}, not {value}.")
    if least_bytes := field.metadata["least_bytes"]:
        require_memory(least_bytes(value), f"--{name}={value}")
    return value
