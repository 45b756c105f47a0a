"""Frozen, self-checking settings. Each field is also a flag, and each class a group in --help."""

import dataclasses
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from filmfed.errors import InputError, suggestion
from filmfed.memory import require_memory

_Value = TypeVar("_Value")
_Settings = TypeVar("_Settings", bound="Settings")

_LARGEST_INTEGER = 2**63 - 1  # NumPy and TensorFlow hold no more.
_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


class _Ungiven:
    """Marks a default, which is otherwise like the same value given by the user."""


class _UngivenInt(_Ungiven, int): ...


class _UngivenFloat(_Ungiven, float): ...


class _UngivenStr(_Ungiven, str): ...


_UNGIVEN: dict[type, Any] = {int: _UngivenInt, float: _UngivenFloat, str: _UngivenStr}


def setting(
    default: _Value,
    description: str,
    *,
    choices: Sequence[str] = (),
    may_change: bool = False,
    names_folder: bool = True,
    secret: bool = False,
    automatic: bool = False,
    least_bytes: Callable[[int], int] | None = None,
    **bounds: float,
) -> _Value:
    """Declares a field.

    Args:
      default: The value when none is given.
      description: The flag's help.
      choices: The only values allowed.
      may_change: Whether a resumed run may use another value, as with settings of speed.
      names_folder: Whether it enters the name of a run's default folder, unless it may change.
      secret: Whether run folders record only that it was set.
      automatic: Whether `auto` may choose it, unless the user gives it, even at its default.
      least_bytes: From a value to the least memory that a run with it takes. A value that cannot
        fit is refused at once.
      **bounds: Any of `at_least`, `above`, `at_most` and `below`. A float may be infinite only
        where `at_most` says so.
    """
    metadata = {
        "description": description,
        "choices": tuple(choices),
        "may_change": may_change,
        "names_folder": names_folder,
        "secret": secret,
        "least_bytes": least_bytes,
        "bounds": bounds,
    }
    if automatic:
        default = _UNGIVEN[type(default)](default)
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


def value_type(field: dataclasses.Field[Any]) -> type:
    """bool, int, float, str or tuple, without any `| None`."""
    optional = isinstance(field.type, types.UnionType)
    declared: Any = typing.get_args(field.type)[0] if optional else field.type
    return typing.get_origin(declared) or declared


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks every field on construction. Subclasses add the checks that span fields."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_absent = value is None and isinstance(field.type, types.UnionType)
            if not (is_absent or (isinstance(value, _Ungiven) and value == field.default)):
                object.__setattr__(self, field.name, _checked(field, value))

    @property
    def is_automatic(self) -> bool:
        """Whether `auto` is still to choose what the user has not given."""
        return False

    def is_given(self, name: str) -> bool:
        """For a setting that is not `automatic`, this is whether it differs from its default."""
        value, default = getattr(self, name), self.__dataclass_fields__[name].default
        return (
            not isinstance(value, _Ungiven) if isinstance(default, _Ungiven) else value != default
        )

    def recorded(self) -> dict[str, Any]:
        """The settings as a run folder stores them. What is left to `auto` is None."""
        values = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata["secret"]:
                value = value is not None
            elif isinstance(value, _Ungiven):
                value = None if self.is_automatic else value_type(field)(value)
            values[field.name] = value
        return values

    @classmethod
    def from_recorded(cls: type[_Settings], recorded: dict[str, Any]) -> _Settings:
        """The fields of this class among recorded settings. Secrets and absent ones default."""
        values = {}
        for field in dataclasses.fields(cls):
            if field.name in recorded and not field.metadata["secret"]:
                value = recorded[field.name]
                if value is None and isinstance(field.default, _Ungiven):
                    continue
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
