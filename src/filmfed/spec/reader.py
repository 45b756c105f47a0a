"""Reads a flat config while a spec is built from it, and so learns which flags act."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from filmfed.settings import Settings

_Group = TypeVar("_Group", bound=Settings)


class FlagReader:
    """A flag acts if the code that builds the spec asks for it. No list says which ones do.

    Args:
      config: The flags.
      own_parts: The names of the parts that the user brings, which make some flags needless.
      overrides: Values that take the place of the config's, without being checked.

    Attributes:
      used: By name, the value in effect of each flag that was asked for.
      aside: A second reader, for flags that act but are no part of the run's identity.
    """

    def __init__(
        self,
        config: Settings,
        own_parts: Collection[str] = (),
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.config, self.own_parts = config, own_parts
        self._overrides = overrides or {}
        self._aside: FlagReader | None = None
        self.used: dict[str, Any] = {}

    @property
    def aside(self) -> "FlagReader":
        """The reader for flags that change only scores, speed or place."""
        if self._aside is None:
            self._aside = FlagReader(self.config, self.own_parts, self._overrides)
        return self._aside

    def __call__(self, name: str, default: Any = None) -> Any:
        """Returns a flag's value, and notes that the flag acts.

        Args:
          name: The flag.
          default: What it stands for if it was left open. Otherwise that is the field's fallback.
        """
        value = self._overrides.get(name, getattr(self.config, name))
        if value is None:
            value = self.config.fallback(name) if default is None else default
        self.used[name] = value
        return value

    def has(self, name: str) -> bool:
        """Returns whether the command has this flag at all."""
        return hasattr(self.config, name)

    def group(self, kind: type[_Group], *, without: Collection[str] = ()) -> _Group:
        """Returns a group of flags. Those in `without` cannot act, and keep their defaults."""
        names = [field.name for field in dataclasses.fields(kind) if field.name not in without]
        return kind(**{name: self(name) for name in names})
