"""Which parts of a run's folder may leave it. Releases and reports both follow these rules."""

import dataclasses
from typing import Any

from filmfed.runs.stored import Stored, flags_of

HELD_OUT_SPLITS = ("test", "validation")
# Flags whose values name a place, and with it perhaps a person or an institution.
PLACES = (
    *("data_path", "output_dir", "restore_model_path", "public_data_path", "single_image"),
    *("image_dir", "ray_address"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFacts:
    """The `data` object of `config.json`.

    Attributes:
      is_public: Whether the data is a public set, so that nothing about it needs protection.
      keys: Its name, or its path and digests. Runs that share a key are on the same data.
      held_out: The splits that filmfed took out of the training data.
      digests: Of its splits before any draw, by which a report tells other data from another seed.
    """

    is_public: bool
    keys: tuple[str, ...]
    held_out: tuple[str, ...] = ()
    digests: dict[str, Any] = dataclasses.field(default_factory=dict)


def is_protected(config: Stored, result: Stored | None) -> bool:
    """Returns whether a run on private data asked for privacy. `result` is None until it ends."""
    if config["data"]["is_public"] or config["command"] == "pretrain":
        return False
    if result and "privacy" in result:
        return result["privacy"] is not None
    return config.get("epsilon") != "inf" and config.get("noise_multiplier") != 0


def why_uncovered(config: Stored) -> str | None:
    """Returns why a run's ε is not that of all its private data, as a clause, if it is not."""
    return None if config["data"]["is_public"] else config["resolved"].get("uncovered")


def shareable_flags(config: Stored) -> dict[str, Any]:
    """Returns the run's flags, without those that name a place or a private data set."""
    hidden = PLACES if config["data"]["is_public"] else (*PLACES, "dataset_name")
    return {name: x for name, x in flags_of(config).items() if name not in hidden}


def shareable_scores(config: Stored, result: Stored) -> dict[str, Any]:
    """Returns the test and validation scores that may be shown, by split.

    They are exact on a split that came with the data. On records that were held out of protected
    data, they are one noised mean and its `standard_error`.
    """
    noised = config["data"]["held_out"] if is_protected(config, result) else ()
    return {
        split: (result.get("noised_scores", {}) if split in noised else result).get(split)
        for split in HELD_OUT_SPLITS
    }
