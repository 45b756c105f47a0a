"""A checkpoint of format 1 carries its mechanism's state into today's."""

from pathlib import Path

import numpy as np
import pytest

from filmfed.privacy import Release
from filmfed.privacy.mechanisms.tree import Tree
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Checkpoints
from filmfed.runs.migrations.format_1 import migrated_arrays

STORED = Path(__file__).parents[2] / "stored" / "format_1"
OLD = "aggregator/query_state/numerator_state/"


def stored(name):
    checkpoint = Checkpoints(STORED / "half_done" / name / "checkpoints").load(2)
    return checkpoint.arrays | checkpoint.secrets


def test_an_adapted_clip_goes_on_from_where_it_was():
    old = stored("film")
    clip = migrated_arrays(old)["mechanism/clip"]
    assert clip == old[f"{OLD}quantile_estimator_state/current_estimate"] != pytest.approx(0.1)


def test_an_old_tree_releases_the_leaf_that_it_had_drawn_and_then_grows():
    old = stored("dp_ftrl")
    state = migrated_arrays(old)
    tree = {field: state[f"mechanism/{field}"] for field in Tree().initial_state(1)}
    assert state["mechanism/draws"] == 2
    nothing = np.zeros_like(tree["tree_released"])
    noise, tree = Tree().release(nothing, Release(2, 1.0, 1.0, 0, Secret(0)), tree)
    # Rounds 1 and 2 share a node, which is released already, so round 3 adds its leaf alone.
    leaf = [
        old[f"{OLD}tree_state/level_buffer/head.{part}"][0].ravel() for part in ("bias", "weight")
    ]
    assert np.abs(noise).max() > 0.01
    np.testing.assert_allclose(noise, np.concatenate(leaf), atol=1e-6)
    _, tree = Tree().release(nothing, Release(3, 1.0, 1.0, 0, Secret(0)), tree)
    assert len(tree["tree_nodes"]) == 1
