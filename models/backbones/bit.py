"""BiT's ResNets (Kolesnikov et al., 2020): group norm first, and standardised kernels."""

import functools
import math
from collections.abc import Sequence

from filmfed.backend import tf
from filmfed.models.backbones.resnet import pooled
from filmfed.models.ops.layers import KernelRule, Layers, Options


def bit_r50(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of BiT-R50x1, for images with pixels from 0 to 1."""
    return bit(layers, 2 * images - 1, options, (3, 4, 6, 3))


def bit(
    layers: Layers, x: tf.Tensor, options: Options, depths: Sequence[int], width_factor: int = 1
) -> tf.Tensor:
    """Returns [images, features] for standardised images. `depths` counts each stage's blocks."""
    width = options.width * width_factor
    x = _conv(layers, x, "stem.conv", width, 7, 2)
    x = layers.max_pool(x)
    for stage in range(options.feature_block):
        for index in range(depths[stage]):
            stride = 2 if stage > 0 and index == 0 else 1
            x = _block(layers, x, f"stages.{stage}.blocks.{index}", width << stage, stride)
        if stage == len(depths) - 1:
            x = _norm(layers, x, "norm", film=True)
        layers.stage_outputs.append(x)
    return pooled(x, options.feature_grid)


def _block(layers: Layers, x: tf.Tensor, name: str, filters: int, stride: int) -> tf.Tensor:
    conv, norm = functools.partial(_conv, layers), functools.partial(_norm, layers)
    y = norm(x, f"{name}.norm1")
    if x.shape[-1] != 4 * filters:
        x = conv(y, f"{name}.downsample.conv", 4 * filters, 1, stride)
    y = norm(conv(y, f"{name}.conv1", filters, 1), f"{name}.norm2")
    y = norm(conv(y, f"{name}.conv2", filters, 3, stride), f"{name}.norm3", film=True)
    return x + conv(y, f"{name}.conv3", 4 * filters, 1)


def _norm(layers: Layers, x: tf.Tensor, name: str, film: bool = False) -> tf.Tensor:
    return layers.group_norm(x, name, math.gcd(32, x.shape[-1]), film=film, relu=True)


def _conv(
    layers: Layers, x: tf.Tensor, name: str, filters: int, size: int, stride: int = 1
) -> tf.Tensor:
    rule = KernelRule(lambda channels, filters: (size, size, channels, filters), _standardized)
    return layers.conv(x, name, filters, size, stride, rule=rule, lora=size == 3)


def _standardized(kernel: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(kernel, [0, 1, 2])
    return (kernel - mean) * tf.math.rsqrt(variance + 1e-8)
