"""Each device's own way to compute a layer gives the plain layer's values and gradients."""

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.models.ops.layers import Layers


def value_and_gradients(function, *arguments):
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        y = function(*arguments)
    upstream = tf.constant(np.random.default_rng(1).standard_normal(y.shape, "f"))
    return [y, *tape.gradient(y, arguments, upstream)]


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize(
    ("side", "channels", "size", "stride"),
    [
        *((side, 3, 3, 1) for side in (1, 2, 3, 7, 8)),
        (14, 112, 3, 1),
        (3, 100, 3, 1),
        (7, 3, 3, 2),
        (8, 3, 3, 2),
        (9, 3, 7, 2),
        (8, 3, 4, 4),
    ],
)
def test_a_trained_convolution(images, side, channels, size, stride):
    rng = np.random.default_rng(0)
    shapes = (images, side, side, channels), (size, size, channels, 2)
    arguments = [tf.constant(rng.standard_normal(shape, "f")) for shape in shapes]

    def on(device):
        def conv(x, kernel):
            return Layers(None, {"c.weight": kernel}, tuned_for=device).conv(
                x, "c", 2, size, stride
            )

        return value_and_gradients(conv, *arguments)

    for found, expected in zip(on("cpu"), on(None), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("side", [7, 8])
def test_max_pooling_with_ties(side):
    x = tf.constant(np.random.default_rng(0).integers(-1, 4, (2, side, side, 3)), tf.float32)
    tuned, plain = (
        value_and_gradients(Layers(None, tuned_for=device).max_pool, x) for device in ("gpu", None)
    )
    for found, expected in zip(tuned, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
