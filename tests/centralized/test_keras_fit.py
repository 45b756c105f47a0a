"""TF Privacy's optimizers have their usual names, and are private under `Model.fit`."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def test_keras_3_refuses_the_optimizers_and_so_cannot_bypass_their_clipping():
    import keras

    from filmfed.centralized import tf_privacy

    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    for build in (tf_privacy.DPKerasSGDOptimizer, tf_privacy.VectorizedDPKerasAdamOptimizer):
        optimizer = build(l2_norm_clip=1.0, noise_multiplier=1.0)
        with pytest.raises(ValueError, match="Could not interpret optimizer"):
            model.compile(optimizer, "mse")


def test_the_example_learns_and_fit_clips_and_adds_noise():
    """The example chooses its Keras, so it needs a process of its own."""
    program = f"import {__name__} as test; test.check_example()"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "This run has no ε." in done.stdout


def check_example():
    script = runpy.run_path(str(ROOT / "examples/keras_fit.py"))
    tf, model, optimizer = script["tf"], script["model"], script["optimizer"]
    # The noise is not seeded. Guessing gives a third.
    assert np.mean(script["predictions"] == script["labels"][320:]) > 0.6
    variables = model.trainable_variables
    frozen = [each.numpy() for each in model.non_trainable_variables]

    def vector(tensors):
        return np.concatenate([np.ravel(each) for each in tensors])

    def noise_of_a_step():
        """A batch of copies of one mislabelled image, whose clipped mean is known."""
        x, y = script["images"][[0] * 16], (script["labels"][[0] * 16] + 1) % 3
        with tf.GradientTape() as tape:
            loss = script["loss"](y[:1], model(x[:1]))
        exact = vector(tape.gradient(loss, variables))
        assert np.linalg.norm(exact) > 5
        moments = [optimizer.get_slot(each, "m") for each in variables]
        for moment in moments:
            moment.assign(tf.zeros_like(moment))
        model.fit(x, y, batch_size=16, verbose=0)
        return 16 * (vector(moments) / (1 - 0.9) - exact / np.linalg.norm(exact))

    variables[-2].assign(10 * variables[-2])
    first, second = noise_of_a_step(), noise_of_a_step()
    for noise in (first, second, (first - second) / np.sqrt(2)):
        assert 0.7 < np.sqrt(np.mean(noise**2)) < 1.3
    np.testing.assert_array_equal(vector(model.non_trainable_variables), vector(frozen))
