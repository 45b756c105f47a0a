"""Reads the folders of earlier formats as if they had today's. There is one file for each format.

A migration changes nothing on disk. It writes out the defaults of its day, so that a later default
never changes what an old folder means.
"""

from typing import Any

from filmfed.runs.migrations import format_1, format_2
from filmfed.runs.migrations.corrections import corrections

FORMAT_VERSION = 3
Stored = dict[str, Any]


def migrated_config(config: Stored) -> Stored:
    """Returns `config.json` in today's format."""
    config = format_1.with_history(config)
    return format_2.migrated_config(config) if config["format_version"] < 3 else config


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
