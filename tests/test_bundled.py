"""The bundled libraries work, and leave the user's Keras alone."""

import os
import subprocess
import sys

import numpy as np
import pytest

from filmfed import fl
from tests.fl import small

PROGRAM = """
import filmfed.fl.tff_bridge.runtime, filmfed.models.backbones.hub
import filmfed.centralized.keras_loop.optimizer
from filmfed.centralized import tf_privacy
tf_privacy.DPKerasAdamOptimizer(l2_norm_clip=1.0, noise_multiplier=1.0)
import os, tensorflow as tf
print(tf.keras.Model.__module__.partition(".")[0], os.environ.get("TF_USE_LEGACY_KERAS"))
"""


def test_importing_filmfed_is_silent_and_leaves_keras_3():
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=plain, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("keras None\n", "")


def test_tffs_compression_trains_nearly_as_the_exact_mean_does(tmp_path):
    tff, data = fl.tff, small.vectors(width=7000)  # Smaller tensors are left as they are.
    aggregators = {
        "exact": tff.aggregators.MeanFactory(),
        "compressed": tff.learning.compression_aggregator(zeroing=False, clipping=False),
    }
    for name, aggregator in aggregators.items():
        config = small.config(tmp_path / name, sampler="fixed", total_rounds=2)
        fl.train(config, data, aggregator=aggregator)
    exact, compressed = (small.weights_of(tmp_path / name)["head.weight"] for name in aggregators)
    assert 1e-4 < np.linalg.norm(compressed - exact) / np.linalg.norm(exact) < 0.1


def test_a_part_of_tff_that_needs_another_package_names_it():
    with pytest.raises(ImportError, match="pip install jax"):
        fl.tff.jax.computation(lambda: 1)
