"""Reads the folders of earlier formats as if they had today's. There is one file for each format.

Nothing outside this package knows what those formats were. A migration changes nothing on disk. It
writes out the defaults of its day, so that a later default never changes what an old folder means.
"""

import dataclasses
from typing import Any

from filmfed.runs.checkpoints import Checkpoint
from filmfed.runs.migrations import format_1, format_2
from filmfed.runs.migrations.corrections import HEADLINE, corrections
from filmfed.runs.migrations.format_1 import former_digests, migrated_extractor
from filmfed.runs.migrations.format_2 import former_draw_keys, has_former_draw, migrated_model

__all__ = [
    "FORMAT_VERSION",
    "HEADLINE",
    "NEW_HISTORY",
    "corrections",
    "former_digests",
    "former_draw_keys",
    "has_former_draw",
    "migrated_checkpoint",
    "migrated_config",
    "migrated_extractor",
    "migrated_model",
    "migrated_result",
]

FORMAT_VERSION = 3
Stored = dict[str, Any]
# The `history` in the `config.json` of a run that this version begins.
NEW_HISTORY: Stored = {
    "first_release": False,  # Whether filmfed 1.0.0 began the run.
    "extended_from": {},  # The first value of each length that has been raised.
    "given_data": None,  # A digest of data that was given from Python.
    "working_directory": None,  # What the paths in its flags are relative to.
    "former_defaults": {},  # What flags stood for when it began, if their defaults have changed.
    "retired_flags": {},  # Values that it had, and that the flags no longer take.
}


def migrated_config(config: Stored) -> Stored:
    """Returns `config.json` in today's format."""
    if config["format_version"] == FORMAT_VERSION:
        return config
    # filmfed 1.0.0 wrote no history, and drops it from any folder that it opens.
    history = NEW_HISTORY | config.get("history", {"first_release": True})
    return format_2.migrated_config(format_1.migrated_config({**config, "history": history}))


def migrated_result(result: Stored, config: Stored | None) -> Stored:
    """Returns `result.json` in today's format, with any corrections among its guarantee's notes.

    Args:
      result: As it is stored.
      config: Migrated. A model that was copied without it cannot say which release made it.
    """
    if not (privacy := result.get("privacy")):
        return result
    privacy = format_2.migrated_privacy(format_1.migrated_privacy(privacy, config))
    notes = [*privacy["notes"], *(corrections(config, privacy) if config else ())]
    return {**result, "privacy": {**privacy, "notes": list(dict.fromkeys(notes))}}


def migrated_checkpoint(checkpoint: Checkpoint, config: Stored) -> Checkpoint:
    """Returns a checkpoint under today's names, given its run's migrated `config.json`."""
    if "aggregator" not in config["parts"]:
        checkpoint = dataclasses.replace(
            checkpoint,
            arrays=format_1.migrated_arrays(checkpoint.arrays),
            secrets=format_1.migrated_arrays(checkpoint.secrets),
        )
    return format_2.migrated_controls(format_2.migrated_search(checkpoint), config)
