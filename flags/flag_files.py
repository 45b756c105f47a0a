"""Presets and flag files: one flag a line, with # comments, and free to include others."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filmfed.errors import InputError, suggestion
from filmfed.files import read_text

PRESETS = Path(__file__).parent / "presets"
_INCLUDE = re.compile(r"--?(preset|flagfile)(?:=(.*))?")
MAX_FLAG_FILE_BYTES = 16 * 2**20
_FLAG_LINE = re.compile(r"(--?\w+)(\s*=|\s|$)(.*)")
_QUOTED = "\"[^\"]*\"|'[^']*'|“[^”]*”|‘[^’]*’"  # Word processors curl their quotes.
_ENDING = r"(?:\s+\\)?(?:\s+#.*)?"  # A shell's mark of a continued line, and a comment.


def preset_names() -> list[str]:
    """Returns the names that --preset takes."""
    return sorted(path.stem for path in PRESETS.glob("*.flags") if "." not in path.stem)


def presets_within(flags: Collection[str]) -> list[str]:
    """Returns the presets that set no other flags than these."""

    def fits(preset: str) -> bool:
        lines = [line for layer in layers([f"--preset={preset}"]) for line in layer.arguments]
        names = (line.lstrip("-").partition("=")[0] for line in lines)
        return all(name in flags or name.removeprefix("no") in flags for name in names)

    return list(filter(fits, preset_names()))


class Layer(NamedTuple):
    """Flags that stand together. With an `adaptation`, they hold only for runs that have it."""

    arguments: list[str]
    adaptation: str | None = None


def layers(arguments: Sequence[str], parents: tuple[str, ...] = ()) -> Iterator[Layer]:
    """Splits arguments at each include, and yields the included files' own layers in its place.

    A preset NAME is followed by any files NAME.ADAPTATION.flags, which have tuned learning rates.
    `parents` are the files that include these arguments.
    """
    plain: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if not (include := _INCLUDE.fullmatch(argument)):
            plain.append(argument)
            continue
        yield Layer(plain)
        plain, value = [], include[2] or next(remaining, "")
        if include[1] == "flagfile":
            yield from _layers_of(Path(os.path.expanduser(value)), parents)
            continue
        for preset in map(_preset, value.split(",")):
            yield from _layers_of(preset, parents)
            for tuned in PRESETS.glob(f"{preset.stem}.*.flags"):
                yield Layer(_read(tuned), adaptation=tuned.stem.partition(".")[2])
    yield Layer(plain)


def _layers_of(path: Path, parents: tuple[str, ...]) -> Iterator[Layer]:
    if (real := os.path.realpath(path)) in parents:
        raise InputError(f"The flag file {path} includes itself.")
    return layers(_read(path), (*parents, real))


def _preset(name: str) -> Path:
    names = preset_names()
    if name.strip() not in names:
        hint = suggestion(name, names) or f" There are: {', '.join(names)}."
        raise InputError(f"There is no preset {name!r}.{hint}")
    return PRESETS / f"{name.strip()}.flags"


def _read(path: Path) -> list[str]:
    arguments = []
    for number, line in enumerate(re.split("\r\n|\r|\n", read_text(path, MAX_FLAG_FILE_BYTES)), 1):
        try:
            if line.strip() and not line.lstrip().startswith(("#", "//")):
                arguments.append(parse_line(line))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}.") from None
    return arguments


def parse_line(line: str) -> str:
    """Returns one line of a flag file as `--name` or `--name=value`. A quoted value stays whole."""
    if not (flag := _FLAG_LINE.fullmatch(line.strip())):
        raise InputError(f"expected --name=value, not {line.strip()!r}")
    name, separator, rest = flag.groups()
    if quoted := re.fullmatch(rf"\s*({_QUOTED}){_ENDING}", rest):
        return f"{name}={quoted[1][1:-1]}"
    if "=" not in separator:
        rest = separator + rest
    # An entry of a list may be quoted too, as in --classes. It keeps its quotes, and any #.
    masked = re.sub(rf"(?:^|,)\s*(?:{_QUOTED})", lambda entry: "x" * len(entry[0]), rest)
    if re.match("\\s*[\"'“‘]", masked):
        raise InputError("a quote is never closed")
    end = len(re.sub(r"\s\\\s*$", "", re.sub(r"\s#.*", "", masked)))
    if re.search(r"\s--\w", masked[:end]):
        raise InputError("put one flag on each line")
    value = rest[:end].strip()
    return f"{name}={value}" if value or "=" in separator else name
