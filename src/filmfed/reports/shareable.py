"""What a report may show. It is meant to be passed on, so it keeps to what ε covers.

Nothing is hidden of a run on public data. Of a run without privacy, only paths are.
"""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from filmfed.runs.disclosure import HELD_OUT_SPLITS, PLACES, shareable_scores
from filmfed.runs.stored import Stored

_COVERED_RESULTS = ("privacy", "audit", "rounds", "steps")
_COVERED_METRICS = ("round", "step", "epoch", "epsilon", "clip")
_DIRECTIONS = ("bytes_up", "bytes_down")


def covered(
    config: Stored, result: Stored, metrics: pd.DataFrame
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Returns the entries of a protected run's result, and its metrics, that may be shown."""
    scores = shareable_scores(config, result)
    if config.get("partition", "natural") != "natural":  # Test users follow the training labels.
        by_user = ("per_client", "personalized")
        scores = {
            split: {name: x for name, x in each.items() if name not in by_user} if each else each
            for split, each in scores.items()
        }
    supplied = tuple(split for split in HELD_OUT_SPLITS if split not in config["data"]["held_out"])
    columns = [name for name in metrics if name in _COVERED_METRICS or name.startswith(supplied)]
    kept = {name: result.get(name) for name in _COVERED_RESULTS} | scores
    shown = metrics[columns]
    if cost := result.get("communication"):
        # The real cohorts' sizes are private, so the bytes are those of the expected cohorts.
        kept["communication"] = cost = dict(cost)
        cohort = result["privacy"]["sampling_rate"] * config["resolved"]["population"]
        cohort = (result["privacy"].get("mechanism") or {}).get("sample_size", cohort)
        senders = {"bytes_up": cohort * (1 - config.get("client_dropout", 0)), "bytes_down": cohort}
        for direction in _DIRECTIONS if result.get("rounds") else ():
            each = cost.get(f"{direction}_per_client")
            if None in (each, cost.get(direction)) or direction not in metrics:
                cost[direction] = None
                continue
            shown = shown.assign(**{direction: each * senders[direction]})
            outside_rounds = cost[direction] - metrics[direction].sum()
            cost[direction] = float(outside_rounds + shown[direction].sum())
    return kept, shown


@dataclasses.dataclass
class Aliases:
    """Replaces paths by numbers, so that runs on different files can still be told apart."""

    _known: dict[str, dict[object, int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(dict)
    )

    def _number(self, kind: str, value: object) -> int:
        return self._known[kind].setdefault(value, len(self._known[kind]) + 1)

    def applied(self, config: Stored) -> dict[str, Any]:
        """Returns `config.json` without any path, or the name of any private data set."""
        hidden = {name: config[name] for name in PLACES if config.get(name)}
        resolved = config["resolved"]
        if not config["data"]["is_public"]:
            number = self._number("data", (config.get("dataset_name"), config.get("data_path")))
            resolved = resolved | {"dataset": "own data" if number == 1 else f"own data {number}"}
            config = {**config, "dataset_name": None}
        aliases = {name: f"file {self._number(name, value)}" for name, value in hidden.items()}
        # A part's fingerprint is a digest of whatever it holds, which may be data.
        parts = {name: self._number(name, x) for name, x in config["parts"].items()}
        return {**config, **aliases, "parts": parts, "resolved": resolved}


def folder_name(folder: Path) -> str:
    """Returns a run's name without the folders above it. A sweep may have put a path in it."""
    name = folder.resolve().name
    is_a_place = any(f"{flag}=" in name for flag in (*PLACES, "dataset_name"))
    # A long name is cut at the front, and may have lost the flag.
    return "a run of a sweep" if is_a_place or len(name) > 100 else name
