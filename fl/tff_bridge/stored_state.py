"""The names under which a checkpoint holds the state of filmfed's own mechanisms.

They are our own, so that composing a query differently in TFF does not change them.
"""

from collections.abc import Mapping

import numpy as np

from filmfed.runs.checkpoints import Arrays

MECHANISM = "mechanism/"
_AGGREGATOR = "aggregator/"
_OLD_SUM = f"{_AGGREGATOR}query_state/numerator_state/"


def migrated(arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Format 1 named the mechanism's state by TFF's paths through TF Privacy's queries."""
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
    return kept | {MECHANISM + field: value for field, value in state.items()}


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
