"""What the flags of a stored run come to, for its model card and for reports."""

from filmfed.errors import InputError
from filmfed.files import plain
from filmfed.runs.disclosure import PLACES
from filmfed.runs.release import Release
from filmfed.runs.stored import Stored, flags_in_effect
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
    own_parts = frozenset([FEATURES] if run["model_type"] == FEATURES else [])
    try:
        shortest = Request.from_recorded(
            run["command"], flags, own_parts=own_parts
        ).shortest_flags()
    except InputError:
        return None
    return {name: value for name, value in plain(shortest).items() if name not in PLACES}


def acting_flags(config: Stored) -> Flags:
    """Returns those of a stored run's flags that could change its model, at their values in effect.

    A flag or a value that this version does not know is taken to act.
    """
    flags, kind = flags_in_effect(config), COMMANDS[config["command"]].config
    unknown = {name: x for name, x in flags.items() if name not in kind.names()}
    unknown |= config["history"]["retired_flags"]
    own_parts = set(config["parts"])
    if config["resolved"].get("model_type") == FEATURES:
        own_parts.add(FEATURES)
    known = flags | {name: config.get(name) for name in unknown}
    try:
        request = Request.from_recorded(config["command"], known, own_parts=frozenset(own_parts))
        acting = request.resolved(request.config).acting
    except InputError:  # Its flags no longer go together.
        acting = flags
    names = ["data_path", "pixel_max", "task", *kind.binding()]
    return {name: plain(acting[name]) for name in names if name in acting} | unknown
