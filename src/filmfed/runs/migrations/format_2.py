"""Format 2, which filmfed 1.1.0 wrote. Format 1 has the same files, with fewer entries."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.keys import generator

Stored = dict[str, Any]

_FEDERATED = ("fl-train", "fl-audit", "fl-sweep")
_OLD_DRAW = "draws_outside_epsilon"


def migrated_config(config: Stored) -> Stored:
    """Adds what is known of the data, and the flags that stand for the defaults of its day."""
    resolved = config["resolved"]
    flags = config | resolved.get("auto", {})
    resolved = resolved | {"kept": _kept_flags(flags), _OLD_DRAW: True}
    if reason := _why_uncovered(flags):
        resolved["uncovered"] = reason
    return {**config, "resolved": resolved, "data": _data_facts(flags), "charge": None}


def _kept_flags(flags: Stored) -> Stored:
    kept: Stored = {}
    if isinstance(flags.get("epsilon"), int | float) and flags["resolved"].get("population"):
        kept["epsilon"] = flags["epsilon"]
    population, has_plan = flags["resolved"].get("population"), flags.get("epsilon") != "inf"
    if population and has_plan and not flags.get("delta"):
        kept["delta"] = float(max(population, 2) ** -1.1)
        if flags.get("inverse_size_delta"):
            kept["delta"] = 1 / max(population, 2)
        elif flags["command"] not in _FEDERATED:
            kept["delta"] = min(kept["delta"], 1e-5)
    if flags.get("tune_trials") and not flags.get("charge_tuning"):
        kept["uncharged_tuning"] = True
    if flags["command"] == "fl-sweep" and not flags.get("charge_tuning"):
        kept["paper_grid"] = not flags.get("grid")
    return kept


def _draws_examples(flags: Stored) -> bool:
    return bool(flags.get("examples_per_class") or flags.get("num_examples"))


def _why_uncovered(flags: Stored) -> str | None:
    if _draws_examples(flags) or (flags.get("num_clients") and flags.get("partition") == "natural"):
        return "its ε is only for the records that were drawn"
    if flags.get("tune_trials") and not flags.get("charge_tuning"):
        return "its settings were tuned outside ε"
    if flags.get("public_validation") and flags.get("validation_clients"):
        return "private users chose the best trial, without noise"
    return None


def _data_facts(flags: Stored) -> Stored:
    name, path = flags.get("dataset_name"), flags.get("data_path")
    is_named = bool(name) and "/" not in str(name) and (not path or name == "flair")
    is_public = is_named and not flags["history"]["given_data"]
    keys = [name if is_public else path and os.path.realpath(os.path.expanduser(path))]
    # After a draw, the other examples were the test split unless the data had one.
    held_out = {
        "test": flags.get("test_fraction") or _draws_examples(flags),
        "validation": flags.get("validation_clients") or flags["command"] == "attack",
    }
    return {
        "is_public": is_public,
        "keys": list(filter(None, [*keys, flags["resolved"].get("training_examples")])),
        "held_out": [split for split, is_held_out in held_out.items() if is_held_out],
    }


def migrated_privacy(privacy: Stored) -> Stored:
    """Neighbours that share a public population differ by a zeroed record. The ε is the same."""
    if privacy.get("adjacency", "add/remove") != "add/remove":
        return privacy
    return {**privacy, "adjacency": "zero-out"}


def migrated_model(notes: Stored) -> tuple[Stored, str | None]:
    """Returns the notes of `weights.safetensors` without the backbone's path, and that path."""
    if not (path := (notes["backbone"] or {}).get("restore_model_path")):
        return notes, None
    backbone = notes["backbone"] | {"restore_model_path": None}
    return notes | {"backbone": backbone, "has_own_backbone": True}, path


def has_old_draw(resolved: Mapping[str, Any]) -> bool:
    """Whether the run began when examples were drawn by position, and no draw was charged."""
    return _OLD_DRAW in resolved


def old_draw_keys(examples: int, seed: int, *, by_class: bool) -> np.ndarray:
    """Returns the key by which each example was ranked."""
    if by_class:
        return generator(seed, "shots").random(examples)
    return generator(seed, "examples").permutation(examples)
