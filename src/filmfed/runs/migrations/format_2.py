"""Format 2, which filmfed 1.1.0 wrote. Format 1 has the same files, with fewer entries."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.keys import generator
from filmfed.runs.checkpoints import Checkpoint

Stored = dict[str, Any]

_FEDERATED = ("fl-train", "fl-audit", "fl-sweep")
_OLD_DRAW = "draws_outside_epsilon"
_OLD_CONTROL = "shared/control/"
_TFF_PARTS = ("aggregator", "server_optimizer")
_DIGESTED = ("examples", "labels")
_SEARCHED = ("learning_rate", "l2_norm_clip")
# It stored these defaults as if they had been given. That matters only to `auto`.
_STORED_DEFAULTS = {"client_learning_rate": 0.1, "l2_norm_clip": 1.0}
_STORED_DEFAULTS_OF_SWEEPS = {
    "adaptation": "film",
    "test_fraction": 0,
    "refinement_steps": 0,
    "closed_form_start": 0,
    "total_rounds": 100,
    "clients_per_round": 20,
    "epochs": 40,
}
_RESNET_OPTIONS = {"width": 64, "feature_block": 4, "feature_grid": 1}
_WITHOUT_OPTIONS = ("vitb16", "dinov2_small", "mobilenetv3_small", "scatternet", "dct", "pixels")


def migrated_config(config: Stored) -> Stored:
    """Adds what is known of the data, and the defaults of its day."""
    flags = config | config["resolved"].get("auto", {})
    former_defaults = config["history"]["former_defaults"] | _former_defaults(flags)
    history = config["history"] | {"former_defaults": former_defaults}
    migrated = config | _left_to_auto(config) | former_defaults
    ridge = migrated.pop("ridge", None)
    if config.get("method") == "least_squares":
        # Its one step is stored as that of prototypes is, and it costs the same.
        history["retired_flags"] = {"method": "least_squares", "ridge": ridge}
        migrated["method"] = "prototypes"
    parts = config["parts"] | {name: config["resolved"].get(name) for name in _TFF_PARTS}
    return migrated | {
        "parts": {name: part for name, part in parts.items() if part and name != "callback"},
        "resolved": _resolved(flags, former_defaults),
        "history": history,
        "data": _data_facts(flags),
        "charge": None,
    }


def _resolved(flags: Stored, former_defaults: Stored) -> Stored:
    resolved = flags["resolved"] | {_OLD_DRAW: True}
    if delta := flags.get("delta") or former_defaults.get("delta"):
        epsilon = flags.get("epsilon")
        if resolved.get("population") and epsilon != "inf":
            resolved["kept"] = {"epsilon": epsilon, "delta": delta}
    if reason := _why_uncovered(flags):
        resolved["uncovered"] = reason
    # Its digest of a backbone included a ResNet's options, even where they could not act.
    has_options = any(flags.get(name, usual) != usual for name, usual in _RESNET_OPTIONS.items())
    if has_options and str(flags.get("model_type")).startswith(_WITHOUT_OPTIONS):
        resolved.pop("backbone", None)
    return resolved


def _former_defaults(flags: Stored) -> Stored:
    """Returns the flags that the run left at a default which has changed since."""
    former: Stored = {}
    population, has_plan = flags["resolved"].get("population"), flags.get("epsilon") != "inf"
    if population and has_plan and not flags.get("delta") and flags["command"] != "pretrain":
        former["delta"] = float(max(population, 2) ** -1.1)
        if flags.get("inverse_size_delta"):
            former["delta"] = 1 / max(population, 2)
        elif flags["command"] not in _FEDERATED:
            former["delta"] = min(former["delta"], 1e-5)
    if flags.get("tune_trials") and not flags.get("charge_tuning"):
        former["uncharged_tuning"] = True
    if flags["command"] == "fl-sweep" and not (flags.get("charge_tuning") or flags.get("grid")):
        former["paper_grid"] = True
    methods = f"{flags.get('algorithm')} {flags.get('method')} {flags.get('grid')}"
    has_closed_form = "closed_form" in methods or flags.get("closed_form_start")
    if has_closed_form and not flags.get("refinement_steps") and "auto" not in methods:
        former["refinement_steps"] = 0
    if ("auto" in methods or flags["resolved"].get("auto")) and flags.get("feature_block") == 4:
        former["feature_block"] = 4  # `auto` chose no layer.
    adaptations = f"{flags.get('adaptation')} {flags.get('grid')}"
    has_start = flags.get("closed_form_start") or "closed_form_start" in methods
    slowed = r"\b(film|lora|all)\b" if has_start else r"\b(lora|all)\b"
    if flags.get("client_learning_rate") == 0.1 and re.search(slowed, adaptations):
        former["client_learning_rate"] = 0.1
    return former


def _left_to_auto(config: Stored) -> Stored:
    """Returns None for each flag that was stored at its default, in a run that `auto` plans."""
    defaults = {}
    if "auto" in str(config.get("grid")):
        defaults = _STORED_DEFAULTS | _STORED_DEFAULTS_OF_SWEEPS
    elif "auto" in (config.get("algorithm"), config.get("method")):
        defaults = dict(_STORED_DEFAULTS)
    if config["command"] in _FEDERATED:
        defaults.pop("l2_norm_clip", None)  # There, it still has a default of its own.
    return {name: None for name, default in defaults.items() if config.get(name) == default}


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
        "digests": _digests_of_whole_splits(flags, held_out),
    }


def _digests_of_whole_splits(flags: Stored, held_out: Stored) -> Stored:
    """It had digests only of the splits as the run used them, which a seed may have shaped."""
    names = [f"{split}_{part}" for split in held_out if not held_out[split] for part in _DIGESTED]
    is_made_up = flags.get("partition", "natural") != "natural"
    if not (any(held_out.values()) or is_made_up or flags.get("num_clients")):
        names += ["training_data", "training_clients", *(f"training_{x}" for x in _DIGESTED)]
    return {name: flags["resolved"][name] for name in names if flags["resolved"].get(name)}


def migrated_privacy(privacy: Stored) -> Stored:
    """Renames the adjacency. Neighbours of one public population differ by a zeroed record."""
    if privacy.get("adjacency", "add/remove") != "add/remove":
        return privacy
    return {**privacy, "adjacency": "zero-out"}


def migrated_model(notes: Stored, flags: Stored) -> tuple[Stored, str | None]:
    """Returns the notes of `weights.safetensors` without the backbone's path, and that path.

    `flags` are the run's, which used to be the only record of its --lanczos_size.
    """
    if flags.get("lanczos_size"):
        notes = {"lanczos_size": flags["lanczos_size"]} | notes
    if not (path := (notes["backbone"] or {}).get("restore_model_path")):
        return notes, None
    backbone = notes["backbone"] | {"restore_model_path": None}
    return notes | {"backbone": backbone, "has_own_backbone": True}, path


def migrated_search(checkpoint: Checkpoint) -> Checkpoint:
    """Moves the winning settings of a centralized search from its arrays to its one row."""
    arrays = dict(checkpoint.arrays)
    if not (chosen := {name: float(arrays.pop(name)) for name in _SEARCHED if name in arrays}):
        return checkpoint
    return dataclasses.replace(checkpoint, arrays=arrays, rows=[checkpoint.rows[0] | chosen])


def migrated_controls(checkpoint: Checkpoint, config: Stored) -> Checkpoint:
    """Brings the control of SCAFFOLD's server to the coming round's learning rate.

    It kept all controls in one unit. Clients' controls are now read as being at the first round's
    rate, so the server's must decay as theirs do, in order to remain their mean.
    """
    if config.get("client_rule") != "scaffold" or "client_rule" in config["parts"]:
        return checkpoint
    decayed = np.float32(config["client_learning_rate_decay"] ** checkpoint.step)
    arrays = dict(checkpoint.arrays)
    for path in checkpoint.arrays:
        if path.startswith(_OLD_CONTROL):
            name = path.removeprefix(_OLD_CONTROL)
            arrays[f"shared/control_variate/{name}"] = decayed * arrays.pop(path)
    return dataclasses.replace(checkpoint, arrays=arrays)


def former_budget(config: Mapping[str, Any]) -> tuple[float, float] | None:
    """Returns the ε and δ that an unfinished run is to spend, since it stored no charge."""
    budget = config["resolved"].get("kept", {})
    if not budget.get("epsilon") or config.get("simulated_clients_per_round"):
        return None
    return float(budget["epsilon"]), budget["delta"]


def has_former_draw(resolved: Mapping[str, Any]) -> bool:
    """Returns whether the run began when no draw of records was charged."""
    return _OLD_DRAW in resolved


def former_draw_keys(
    resolved: Mapping[str, Any], examples: int, seed: int, *, by_class: bool
) -> np.ndarray | None:
    """Returns the keys by which a run ranked its examples, if it drew them by their positions."""
    if not has_former_draw(resolved):
        return None
    if by_class:
        return generator(seed, "shots").random(examples)
    return generator(seed, "examples").permutation(examples)
