"""Presets and flag files: one flag a line, with # comments, and free to include others."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from filmfed.errors import InputError, suggestion

PRESETS = Path(__file__).parent / "presets"
_INCLUDE = re.compile(r"--?(preset|flagfile)(?:=(.*))?")
_FLAG_LINE = re.compile(r"(--?\w+)(?:(?:\s*=\s*|\s+)(.*))?")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.flags"))


def presets_within(flags: Collection[str]) -> list[str]:
    """The presets that set no other flags than these."""

    def fits(preset: str) -> bool:
        lines = [line for layer in layers([f"--preset={preset}"]) for line in layer]
        names = (line.lstrip("-").partition("=")[0] for line in lines)
        return all(name in flags or name.removeprefix("no") in flags for name in names)

    return list(filter(fits, preset_names()))


def layers(arguments: Sequence[str], parents: tuple[Path, ...] = ()) -> Iterator[list[str]]:
    """Splits arguments at each include, with the included files' own layers in its place."""
    layer: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if not (include := _INCLUDE.fullmatch(argument)):
            layer.append(argument)
            continue
        yield layer
        layer, value = [], include[2] or next(remaining, "")
        paths = (
            map(_preset, value.split(",")) if include[1] == "preset" else [Path(value).expanduser()]
        )
        for path in paths:
            if path.resolve() in parents:
                raise InputError(f"The flag file {path} includes itself.")
            yield from layers(_read(path), (*parents, path.resolve()))
    yield layer


def _preset(name: str) -> Path:
    names = preset_names()
    if name.strip() not in names:
        hint = suggestion(name, names) or f" There are: {', '.join(names)}."
        raise InputError(f"There is no preset {name!r}.{hint}")
    return PRESETS / f"{name.strip()}.flags"


def _read(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the flag file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"The flag file {path} is not text in UTF-8. Save it so.") from None
    arguments = []
    for number, raw in enumerate(text.splitlines(), 1):
        line = re.sub(r"(^|\s)#.*|^\s*//.*|\s\\\s*$", "", raw).strip()
        if not line:
            continue
        if not (flag := _FLAG_LINE.fullmatch(line)):
            raise InputError(f"{path}, line {number}: expected --name=value, not {line!r}.")
        name, value = flag.groups()
        if value and re.search(r"\s--\w", value):
            raise InputError(f"{path}, line {number}: put one flag on each line.")
        if value and len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        arguments.append(name if value is None else f"{name}={value}")
    return arguments
