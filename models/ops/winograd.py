"""3x3 convolutions of small feature maps, in a quarter of the multiplications.

A map of a few cells a side is mostly border, where a direct convolution multiplies zeros. Here
the whole map goes through one fixed linear transform, each transformed cell through one matrix
product, and the result through another transform (Lavin and Gray, 2016).
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf

_TILE = 4
_POINTS = np.array([0, 1, -1, 0.5, -2])  # With infinity. These round less than the usual ±2.


class _Line(NamedTuple):
    """A padded 3-tap correlation as outputs @ ((taps @ kernel) * (inputs @ signal))."""

    inputs: np.ndarray  # [products, tiles, side]
    taps: np.ndarray  # [products, 3]
    outputs: np.ndarray  # [side, products, tiles]


@functools.cache
def _line(side: int) -> _Line:
    if side == 1:
        return _Line(np.ones((1, 1, 1)), np.array([[0.0, 1, 0]]), np.ones((1, 1, 1)))
    if side == 2:  # A 2x2 Toeplitz matrix needs three products.
        return _Line(
            np.array([[1.0, 1], [0, 1], [1, 0]])[:, None],
            np.array([[0.0, 1, 0], [0, -1, 1], [1, -1, 0]]),
            np.array([[1.0, 1, 0], [1, 0, 1]])[..., None],
        )
    tiles = math.ceil(side / _TILE)
    window = np.linalg.inv(_evaluation(_TILE + 2)).T
    inputs = np.zeros((len(window), tiles, tiles * _TILE + 2))
    outputs = np.zeros((tiles * _TILE, len(window), tiles))
    for tile in range(tiles):
        start = tile * _TILE
        inputs[:, tile, start : start + _TILE + 2] = window
        outputs[start : start + _TILE, :, tile] = _evaluation(_TILE).T
    return _Line(inputs[..., 1 : side + 1], _evaluation(3), outputs[:side])


def _evaluation(coefficients: int) -> np.ndarray:
    """Evaluates a polynomial at the points, and at infinity."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def is_faster(side: int, channels: int, *, is_trained: bool) -> bool:
    """Returns whether this beats oneDNN's convolution on such a map, as measured under AVX2."""
    if is_trained and side > 2 and channels > 32 * side:
        return False  # Transforming the kernel at each step would cost more than it saves.
    return side <= 8  # Beyond this the transforms cost more than they save.


def transform_kernel(kernel: Any, side: int) -> Any:
    """Returns a kernel [3, 3, in, out] as [products, in, out], for maps of this side.

    A NumPy array stays one, which spares copies of it.
    """
    taps = np.kron(_line(side).taps, _line(side).taps).astype(np.float32)
    library = np if isinstance(kernel, np.ndarray) else tf
    transformed = library.matmul(taps, library.reshape(kernel, [9, -1]))
    return library.reshape(transformed, [-1, *kernel.shape[2:]])


def convolve(x: tf.Tensor, transformed_kernel: tf.Tensor) -> tf.Tensor:
    """Returns `conv2d(x, kernel, 1, "SAME")` for square maps, given `transform_kernel`'s result."""
    side = x.shape[1]
    products, channels, filters = transformed_kernel.shape
    line, cells = _line(side), side * side
    inputs = np.einsum("aty,bux->abtuyx", line.inputs, line.inputs).reshape(-1, cells)
    outputs = np.einsum("yat,xbu->yxabtu", line.outputs, line.outputs).reshape(cells, -1)

    x = tf.reshape(tf.transpose(x, [1, 2, 0, 3]), [cells, -1])
    x = tf.reshape(tf.matmul(inputs.astype(np.float32), x), [products, -1, channels])
    x = tf.reshape(tf.matmul(x, transformed_kernel), [len(inputs), -1])
    x = tf.reshape(tf.matmul(outputs.astype(np.float32), x), [side, side, -1, filters])
    return tf.transpose(x, [2, 0, 1, 3])
