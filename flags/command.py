"""An absl binary whose flags are the fields of a config."""

import dataclasses
import inspect
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import flags

from filmfed.errors import InputError, suggestion
from filmfed.flags import flag_files
from filmfed.flags.everyday import EVERYDAY
from filmfed.settings import BUDGET_FLAGS, Settings, value_type

Values = dict[str, Any]

_DEFINE: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_multi_string,
}


@dataclasses.dataclass(frozen=True)
class Command:
    """Turns flags into a frozen config, and calls one function with it.

    Attributes:
      config: Its fields are the flags.
      main: Takes the config, then the options if there are any. Returns an exit status, or None.
      options: Further flags, which belong to the command line and not to the library.
      positional: The field that takes bare arguments.
      translate: Rewrites the values that were given, before they are checked.
    """

    config: type[Settings]
    main: Callable[..., int | None]
    options: type[Settings] | None = None
    positional: str | None = None
    translate: Callable[[Values], Values] | None = None

    @property
    def _classes(self) -> list[type[Settings]]:
        return [self.config, self.options] if self.options else [self.config]

    @property
    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        """The dataclass field of each of the command's flags, by its name."""
        return {field.name: field for cls in self._classes for field in dataclasses.fields(cls)}

    def execute(self, name: str, summary: str, arguments: Sequence[str]) -> int:
        """Runs the command of this name and summary, or prints its help, and returns the status."""
        if {"--help", "-h", "--helpfull"} & set(arguments):
            print(self.help(name, summary, is_full="--helpfull" in arguments))
            return 0
        return self.main(*self.parse(arguments)) or 0

    def parse(self, arguments: Sequence[str]) -> list[Any]:
        """Returns the config that these arguments give, and the options if there are any."""
        return self.configs(self.given(arguments))

    def configs(self, values: Values) -> list[Any]:
        """Returns the config that these flags give, and the options if there are any."""
        if self.translate:
            values = self.translate(values)
        return [
            cls(**{name: values[name] for name in cls.names() if name in values})
            for cls in self._classes
        ]

    def given(self, arguments: Sequence[str], earlier: Values | None = None) -> Values:
        """Returns the flags that these arguments set, over any `earlier` ones.

        Later flags win over presets and flag files.
        """
        layers = [(each, self._given_by(each.arguments)) for each in flag_files.layers(arguments)]
        values = dict(earlier or {})
        adaptation = values.get("adaptation")
        for _, later in layers:
            adaptation = later.get("adaptation", adaptation)
        for layer, later in layers:
            if layer.adaptation not in (None, adaptation):
                continue
            if later.keys() & BUDGET_FLAGS:
                values = {name: x for name, x in values.items() if name not in BUDGET_FLAGS}
            values |= later
        return values

    def _given_by(self, arguments: Sequence[str]) -> Values:
        parser = flags.FlagValues()
        for name, field in self.fields.items():
            _DEFINE[value_type(field)](
                name, None, field.metadata["description"], flag_values=parser
            )
        try:
            bare = parser(["filmfed", *arguments])[1:]
        except flags.UnrecognizedFlagError as error:
            hint = suggestion(error.flagname, [*self.fields, "preset", "flagfile"], "--")
            raise InputError(
                f"There is no flag --{error.flagname}.{hint or ' See --help.'}"
            ) from None
        except flags.Error as error:
            raise InputError(f"Bad {str(error).removeprefix('Bad ')}.") from None
        values: Values = {name: parser[name].value for name in self.fields if parser[name].present}
        if bare and not self.positional:
            raise InputError(f"Unexpected argument {bare[0]!r}. Flags look like --name=value.")
        if bare and self.positional:
            values[self.positional] = values.get(self.positional, []) + bare
        return values

    def groups(self) -> dict[str, list[dataclasses.Field[Any]]]:
        """Returns the flags in groups, by the title of the class that first declares each."""
        groups: dict[str, list[dataclasses.Field[Any]]] = {}
        remaining = self.fields
        for cls in (base for top in self._classes for base in reversed(top.__mro__)):
            for name in inspect.get_annotations(cls):
                if name in remaining:
                    title = (cls.__doc__ or "").splitlines()[0].rstrip(".")
                    groups.setdefault(title, []).append(remaining.pop(name))
        return groups

    def help(self, name: str, summary: str, *, is_full: bool) -> str:
        """Returns an example and the everyday flags. The full help has all flags and presets."""
        bare = f" [{self.positional.upper()} ...]" if self.positional else ""
        lines = [
            f"Usage: filmfed {name}{bare} [--preset=NAME,...] [--flagfile=FILE] [--flags]",
            f"\n{summary}.",
            f"\nExample:\n  filmfed {name} {EVERYDAY[name].example}".rstrip(),
        ]
        everyday = EVERYDAY[name].flags.split()
        groups = {"Everyday flags": [self.fields[flag] for flag in everyday]}
        for title, fields in self.groups().items() if is_full else ():
            groups[title] = [field for field in fields if field.name not in everyday]
        width = min(100, shutil.get_terminal_size().columns)
        for title, fields in groups.items():
            lines += [f"\n{title}:"] if fields else []
            for field in fields:
                lines += _flag_help(field, width)
        if is_full and (presets := flag_files.presets_within(self.fields)):
            lines += [
                "\nPresets:",
                textwrap.indent(textwrap.fill(", ".join(presets), width - 2), "  "),
            ]
        elif not is_full and (others := len(self.fields) - len(everyday)):
            lines.append(f"\n--helpfull lists the other {others} flags, and any presets.")
        return "\n".join(lines)


def default_of(field: dataclasses.Field[Any]) -> Any:
    """Returns what a flag is when it is not given, or None if it is then unset or varies."""
    default = field.metadata["fallback"] if field.default is None else field.default
    return None if default == () else default


def flag_usage(field: dataclasses.Field[Any]) -> str:
    """Returns a flag as it is typed, with its choices or a placeholder for its value."""
    kind = value_type(field)
    value = "|".join(field.metadata["choices"]) or {int: "N", float: "X"}.get(kind, "TEXT")
    return f"--{field.name}" if kind is bool else f"--{field.name}={value}"


def _flag_help(field: dataclasses.Field[Any], width: int) -> Iterator[str]:
    default = "" if default_of(field) is None else f"  (default: {default_of(field)})"
    yield f"  {flag_usage(field)}{default}"
    yield from (f"      {line}" for line in textwrap.wrap(field.metadata["description"], width - 6))
