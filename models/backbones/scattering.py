"""The wavelet scattering transform, with Kymatio's filters, alone or as a ResNet's stem."""

import functools
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.models.backbones.resnet import basic_block, stages
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.ops.wavelets import FilterBank, along_both_axes, averaging

_SCALES, _ANGLES = 2, 8
_PATHS = 1 + _SCALES * _ANGLES + _ANGLES**2
_STRIDE = 2**_SCALES
_MAX_SIDE_BY_PRODUCTS = 64  # The matrices grow with the cube of the side.


def scatternet(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the transform (Bruna and Mallat, 2013) as [images, side / 4, side / 4, 3 × 81]."""
    if images.shape[1] % _STRIDE:
        raise InputError(f"--image_size must be a multiple of {_STRIDE} for scattering.")
    scatter = _by_products if images.shape[1] <= _MAX_SIDE_BY_PRODUCTS else _by_fft
    return tf.cast(scatter(tf.cast(images, tf.float32)), images.dtype)


def _kymatio(module: str) -> Any:
    return import_extra(f"kymatio.scattering2d.{module}", "scattering", "The scattering transform")


def _by_fft(images: tf.Tensor) -> tf.Tensor:
    size, side = images.shape[1], images.shape[1] // _STRIDE
    planes = tf.reshape(tf.transpose(images, [0, 3, 1, 2]), [-1, size, size])
    frontend = _kymatio("frontend.tensorflow_frontend")
    paths = frontend.ScatteringTensorFlow2D(J=_SCALES, shape=(size, size), L=_ANGLES)(planes)
    return tf.transpose(tf.reshape(paths, [-1, 3 * _PATHS, side, side]), [0, 2, 3, 1])


def _by_products(images: tf.Tensor) -> tf.Tensor:
    """Returns the same numbers as `_by_fft`, in the same order."""
    size, side = images.shape[1], images.shape[1] // _STRIDE
    padded = size + 2 * _STRIDE
    fine, coarse, averages = _filters(padded)
    planes = tf.reshape(tf.transpose(images, [1, 2, 0, 3]), [size, size, -1])
    planes = tf.pad(planes, [[_STRIDE, _STRIDE], [_STRIDE, _STRIDE], [0, 0]], "REFLECT")

    def averaged(maps: tf.Tensor, *angles: int) -> tf.Tensor:
        x = along_both_axes(averages[maps.shape[0]], maps)
        return tf.reshape(x, [side * side, *angles, -1])

    edges = fine(planes)
    second_order = tf.transpose(averaged(coarse(edges), _ANGLES, _ANGLES), [0, 2, 1, 3])
    paths = [
        averaged(planes, 1),
        averaged(edges, _ANGLES),
        averaged(coarse(planes), _ANGLES),
        tf.reshape(second_order, [side * side, _ANGLES**2, -1]),
    ]
    by_colour = tf.reshape(tf.concat(paths, 1), [side * side, _PATHS, -1, 3])
    return tf.reshape(tf.transpose(by_colour, [2, 0, 3, 1]), [-1, side, side, 3 * _PATHS])


@functools.cache
def _filters(padded: int) -> tuple[FilterBank, FilterBank, dict[int, np.ndarray]]:
    """Returns each scale's wavelets, and by a map's side the average that drops its margin."""
    bank = _kymatio("filter_bank").filter_bank(padded, padded, _SCALES, _ANGLES)
    fine, coarse = np.split(np.array([wavelet["levels"][0] for wavelet in bank["psi"]]), _SCALES)
    averages = {
        len(spectrum): averaging(spectrum, _STRIDE >> level)[1:-1]
        for level, spectrum in enumerate(bank["phi"]["levels"])
    }
    return FilterBank.of(fine, 1), FilterBank.of(coarse, 2), averages


def scat_rn18(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of a ResNet-18 that reads the scattering transform of the images."""
    x = layers.batch_norm(scatternet(layers, images, options), "spectrum", affine=False)
    x = tf.nn.relu(layers.conv_bn(x, ("conv1", "bn1"), options.width, 3, film=True))
    return stages(layers, x, options, basic_block, strides=(1, 1, 1, 2))
