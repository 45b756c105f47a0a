"""Format 1, which filmfed 1.0.0 wrote."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.files import digest
from filmfed.runs.checkpoints import Arrays

if TYPE_CHECKING:
    from filmfed.imagesets.dataset import Split
    from filmfed.privacy.plan import Plan

Stored = dict[str, Any]

_AGGREGATOR = "aggregator/"
_OLD_SUM = f"{_AGGREGATOR}query_state/numerator_state/"


def migrated_config(config: Stored) -> Stored:
    """Adds the entries that it lacked. It took one-hot labels for several labels an image."""
    config = {"parts": {}, **config}
    began_it = config["history"]["first_release"]
    if began_it and config["resolved"].get("multi_label") and not config.get("task"):
        former_defaults = config["history"]["former_defaults"] | {"task": "multi_label"}
        config["history"] = config["history"] | {"former_defaults": former_defaults}
    return config


def former_digests(train: "Split") -> Stored:
    """Returns the one digest that its folders have of their data, under the name that they use."""
    from filmfed.imagesets.overlap import sketch  # Pillow is too slow to import for --help.

    owners = None if train.clients is None else np.unique(train.clients, return_inverse=True)[1]
    return {"training_data": digest(train.labels, owners, sketch(train.source, train.rows, 8))}


def migrated_extractor(version: int, header: Stored) -> Stored:
    """Returns the header of `pretrain`'s weights. Its own held "hashes" of some images."""
    if version > 1:
        return header
    others = {name: value for name, value in header.items() if name != "data_sketch"}
    hashes = np.array([int(text, 16) for text in header["data_sketch"]], np.uint64)
    return others | {"hashes": hashes, "hashes_are_a_sample": True}


def migrated_privacy(privacy: Stored, config: Stored | None) -> Stored:
    """Marks the noise of a run that it began as not cryptographic, whoever finished the run."""
    began_it = config and config["history"]["first_release"]
    return {**privacy, "secure_noise": privacy.get("secure_noise", False) and not began_it}


def loosest_epsilon(plan: "Plan") -> float:
    """Returns at least the ε that it gave a plan. Its PLD had another grid, often coarser."""
    import dp_accounting

    by_rdp = dataclasses.replace(plan, accountant="rdp").epsilon()
    if plan.accountant == "rdp" or not 0 < by_rdp < 1e4:
        return by_rdp
    sampled = plan.steps if plan.sampler.rate < 1 else min(plan.steps, 1)
    coarsening = by_rdp * max(1, math.sqrt(1000 / (sampled + bool(plan.full_batch_noise))))
    interval = 1e-4 * 2 ** max(0, math.floor(math.log2(coarsening)))
    pld = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    return min(by_rdp, float(pld.compose(plan.event()).get_epsilon(plan.delta)))


def migrated_arrays(arrays: Arrays) -> Arrays:
    """Renames a mechanism's state, which it named by TFF's paths through TF Privacy's queries."""
    old = {
        path.removeprefix(_OLD_SUM): x for path, x in arrays.items() if path.startswith(_OLD_SUM)
    }
    state: Arrays = {}
    if "clip_value" in old:
        state = _tree(old)
    elif old:
        adaptive = "sum_state/" if "sum_state/draws" in old else ""
        state = {"clip": old[f"{adaptive}l2_norm_clip"], "draws": old[f"{adaptive}draws"]}
    kept = {path: value for path, value in arrays.items() if not path.startswith(_AGGREGATOR)}
    return kept | {f"mechanism/{field}": value for field, value in state.items()}


def _tree(old: Arrays) -> Arrays:
    """TF Privacy's tree had drawn the noise of the coming round already."""
    levels = old["tree_state/level_buffer_idx"].astype(np.int64)

    def joined(prefix: str, rows: int) -> np.ndarray:
        parts = [old[path].reshape(rows, -1) for path in sorted(old) if path.startswith(prefix)]
        return np.concatenate(parts, 1, dtype=np.float64)

    leaves = np.sum(2**levels)
    return {
        "clip": old["clip_value"],
        "draws": np.array(leaves - 1),
        "tree_nodes": joined("tree_state/level_buffer/", len(levels)),
        "tree_leaves": np.array(leaves),
        "tree_released": joined("previous_tree_noise/", 1)[0],
    }
