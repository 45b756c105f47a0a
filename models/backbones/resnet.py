"""ResNets with batch norm (He et al., 2016), under timm's names for the weights."""

import functools
from collections.abc import Callable, Sequence

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.ops.layers import KernelRule, Layers, Options, standardize_imagenet

Block = Callable[[Layers, tf.Tensor, str, int, int], tf.Tensor]


def resnet18(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of ResNet-18, for images with pixels from 0 to 1."""
    return resnet(layers, standardize_imagenet(images), options, (2, 2, 2, 2), bottleneck=False)


def resnet50(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of ResNet-50, for images with pixels from 0 to 1."""
    return resnet(layers, standardize_imagenet(images), options, (3, 4, 6, 3), bottleneck=True)


def resnet(
    layers: Layers, x: tf.Tensor, options: Options, depths: Sequence[int], bottleneck: bool
) -> tf.Tensor:
    """Returns [images, features] for standardised images. `depths` counts each stage's blocks."""
    x = tf.nn.relu(layers.conv_bn(x, ("conv1", "bn1"), options.width, 7, 2, film=True))
    x = layers.max_pool(x)
    return stages(layers, x, options, _bottleneck if bottleneck else basic_block, depths)


def small_rn18(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of a ResNet-18 for about 32 px, whose 3x3 stem does not downsample."""
    x = standardize_imagenet(images)
    x = tf.nn.relu(layers.conv_bn(x, ("conv1", "bn1"), options.width, 3, film=True))
    return stages(layers, x, options, basic_block)


def stages(
    layers: Layers,
    x: tf.Tensor,
    options: Options,
    block: Block,
    depths: Sequence[int] = (2, 2, 2, 2),
    strides: Sequence[int] = (1, 2, 2, 2),
) -> tf.Tensor:
    """Returns the pooled output of the stages up to `options.feature_block`, given the stem's.

    Stage i has `depths[i]` blocks, of which the first has the stride `strides[i]`.
    """
    for stage in range(options.feature_block):
        for index in range(depths[stage]):
            stride = 1 if index else strides[stage]
            x = block(layers, x, f"layer{stage + 1}.{index}", options.width << stage, stride)
        layers.stage_outputs.append(x)
    return pooled(x, options.feature_grid)


def pooled(x: tf.Tensor, grid: int) -> tf.Tensor:
    """Returns feature maps averaged over each cell of a grid, as [images, grid² × channels]."""
    side, channels = x.shape[1], x.shape[-1]
    if grid == 1:
        return tf.reduce_mean(x, [1, 2])
    if side % grid:
        raise InputError(f"--feature_grid={grid} must divide the feature map's side, {side}.")
    cells = tf.nn.avg_pool2d(x, side // grid, side // grid, "VALID")
    return tf.reshape(cells, [-1, grid * grid * channels])


def basic_block(
    layers: Layers,
    x: tf.Tensor,
    name: str,
    filters: int,
    stride: int,
    rule: KernelRule | None = None,
) -> tf.Tensor:
    """Returns the output of a residual block of two 3x3 convolutions, which follow `rule`."""
    conv_bn = functools.partial(layers.conv_bn, film=True, lora=True, rule=rule)
    y = tf.nn.relu(conv_bn(x, _pair(name, 1), filters, 3, stride))
    y = conv_bn(y, _pair(name, 2), filters, 3)
    return tf.nn.relu(y + _shortcut(layers, x, name, filters, stride))


def _bottleneck(layers: Layers, x: tf.Tensor, name: str, filters: int, stride: int) -> tf.Tensor:
    y = tf.nn.relu(layers.conv_bn(x, _pair(name, 1), filters, 1))
    y = tf.nn.relu(layers.conv_bn(y, _pair(name, 2), filters, 3, stride, film=True, lora=True))
    y = layers.conv_bn(y, _pair(name, 3), 4 * filters, 1)
    return tf.nn.relu(y + _shortcut(layers, x, name, 4 * filters, stride))


def _shortcut(layers: Layers, x: tf.Tensor, name: str, filters: int, stride: int) -> tf.Tensor:
    if stride == 1 and x.shape[-1] == filters:
        return x
    return layers.conv_bn(x, (f"{name}.downsample.0", f"{name}.downsample.1"), filters, 1, stride)


def _pair(name: str, index: int) -> tuple[str, str]:
    return f"{name}.conv{index}", f"{name}.bn{index}"
