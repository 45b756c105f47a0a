"""What the flags of a stored run come to, for its model card and for reports."""

from collections.abc import Mapping
from typing import Any

from filmfed.errors import InputError
from filmfed.files import plain
from filmfed.runs.disclosure import PLACES
from filmfed.runs.release import Release
from filmfed.spec.request import COMMANDS, Flags, Request
from filmfed.spec.shared import FEATURES


def repeating_flags(release: Release) -> Flags | None:
    """Returns the flags of the shortest command that repeats a released run.

    They name no place, as a release names none. It returns None if the run had a method that this
    version does not have.
    """
    run, flags = release.run, dict(release.run["flags"])
    # Some flags go together only if a place is given.
    if release.model.get("has_own_backbone"):
        flags["restore_model_path"] = "WEIGHTS"
    if flags.get("method") == "pate":
        flags["public_data_path"] = "PUBLIC_DATA"
    own_parts = frozenset({run["model_type"]} & {FEATURES})
    try:
        shortest = Request.from_recorded(
            run["command"], flags, own_parts=own_parts
        ).shortest_flags()
    except InputError:
        return None
    return {name: value for name, value in plain(shortest).items() if name not in PLACES}


def acting_flags(command: str, flags: Mapping[str, Any], own_parts: frozenset[str]) -> Flags:
    """Returns those of a stored run's flags that could change its model, at their values in effect.

    Args:
      command: The command that made the run.
      flags: Its flags, with what `auto` chose.
      own_parts: The names of the parts that it was given from Python.
    """
    try:
        request = Request.from_recorded(command, flags, own_parts=own_parts)
        acting = request.resolved(request.config).acting
    except InputError:  # It had a method that this version does not have.
        acting = dict(flags)
    names = ["data_path", "pixel_max", "task", *COMMANDS[command].config.binding()]
    return {name: plain(acting[name]) for name in names if name in acting}
