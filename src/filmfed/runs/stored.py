"""The files of a run folder, read in today's format whichever release wrote them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filmfed.errors import InputError
from filmfed.files import read_json
from filmfed.runs import migrations

Stored = Mapping[str, Any]

CONFIG, RESULT, METRICS, LEDGER = "config.json", "result.json", "metrics.csv", "ledger.json"
WEIGHTS, MODEL_CARD = "weights.safetensors", "model_card.md"
RELEASE, EARLIER = "release", "earlier"
# What reading a file raises if its entries are missing, or of the wrong type.
DAMAGE = (AttributeError, LookupError, TypeError, ValueError, OSError)
_NOT_FLAGS = ("format_version", "command", "parts", "resolved", "data", "charge", "history")


def read_config(folder: Path) -> dict[str, Any]:
    """Returns a folder's `config.json`, or raises `InputError` if it is damaged or too new."""
    try:
        return migrations.migrated_config(_read_versioned(folder / CONFIG))
    except DAMAGE as error:
        raise InputError(f"{folder / CONFIG} is damaged ({error!r}).") from None


def read_result(folder: Path) -> dict[str, Any]:
    """Returns a folder's `result.json`, with any corrections among its guarantee's notes."""
    config = read_config(folder) if (folder / CONFIG).exists() else None
    return migrations.migrated_result(_read_versioned(folder / RESULT), config)


def _read_versioned(path: Path) -> dict[str, Any]:
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        raise InputError(f"{path} was not written by filmfed.")
    if stored["format_version"] > migrations.FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer filmfed. Upgrade to read it.")
    return stored


def flags_of(config: Stored) -> dict[str, Any]:
    """Returns the flags in `config.json`, with any values that this version no longer takes."""
    flags = {name: x for name, x in config.items() if name not in (*_NOT_FLAGS, "versions")}
    return flags | config["history"]["retired_flags"]


def flags_in_effect(config: Stored) -> dict[str, Any]:
    """Returns the flags in `config.json`, with the run's δ and what `auto` chose."""
    flags, resolved = flags_of(config), config["resolved"]
    if "kept" in resolved:  # Its ε only sets the noise, and --epsilon may have been raised since.
        flags["delta"] = resolved["kept"]["delta"]
    return flags | resolved.get("auto", {})


def holds_many_runs(config: Stored) -> bool:
    """Returns whether this is a sweep's `config.json`. A charged search keeps only one model."""
    is_charged = config["command"] == "fl-sweep" and config.get("charge_tuning")
    return config["command"] in ("sweep", "fl-sweep") and not is_charged


def has_results(folder: Path) -> bool:
    """Returns whether a run has written anything but its settings."""
    return any(name != CONFIG and name[0] != "." for name in os.listdir(folder))


def folders_under(tops: Iterable[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder at or under these once, in order, with the names of its files."""
    seen: set[str] = set()
    for top in map(os.path.expanduser, tops):
        if not os.path.isdir(top):
            raise InputError(f"{top} is not a folder.")
        for path, children, files in os.walk(top, followlinks=True):
            if (real := os.path.realpath(path)) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = sorted(name for name in children if not name.startswith("."))
            yield Path(path), files
