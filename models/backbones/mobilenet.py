"""MobileNetV3-Small (Howard et al., 2019), under timm's names for the weights."""

from collections.abc import Callable
from typing import NamedTuple

from filmfed.backend import tf
from filmfed.models.ops.layers import Layers, Options, standardize_imagenet


def _hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu6(x + 3) * (1 / 6)


def _hard_swish(x: tf.Tensor) -> tf.Tensor:
    return x * _hard_sigmoid(x)


class _Block(NamedTuple):
    """An inverted residual block. Its channels are widened, gated if `squeezed`, and narrowed."""

    size: int
    stride: int
    widened: int
    squeezed: int
    filters: int
    activation: Callable[[tf.Tensor], tf.Tensor] = _hard_swish


_BLOCKS = {
    "blocks.1.0": _Block(3, 2, 72, 0, 24, tf.nn.relu),
    "blocks.1.1": _Block(3, 1, 88, 0, 24, tf.nn.relu),
    "blocks.2.0": _Block(5, 2, 96, 24, 40),
    "blocks.2.1": _Block(5, 1, 240, 64, 40),
    "blocks.2.2": _Block(5, 1, 240, 64, 40),
    "blocks.3.0": _Block(5, 1, 120, 32, 48),
    "blocks.3.1": _Block(5, 1, 144, 40, 48),
    "blocks.4.0": _Block(5, 2, 288, 72, 96),
    "blocks.4.1": _Block(5, 1, 576, 144, 96),
    "blocks.4.2": _Block(5, 1, 576, 144, 96),
}


def mobilenet_v3_small(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns features [images, 1024] for images with pixels from 0 to 1."""
    return mobilenet(layers, standardize_imagenet(images), options)


def mobilenet(layers: Layers, x: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns features [images, 1024] for standardised images."""
    x = _hard_swish(layers.conv_bn(x, ("conv_stem", "bn1"), 16, 3, 2, film=True))
    x = layers.depthwise(x, "blocks.0.0.conv_dw", 3, 2)
    x = tf.nn.relu(layers.batch_norm(x, "blocks.0.0.bn1", film=True))
    x = _gated(layers, x, "blocks.0.0.se", 8)
    x = layers.conv_bn(x, ("blocks.0.0.conv_pw", "blocks.0.0.bn2"), 16, 1)
    for name, block in _BLOCKS.items():
        x = _inverted_residual(layers, x, name, block)
    x = _hard_swish(layers.conv_bn(x, ("blocks.5.0.conv", "blocks.5.0.bn1"), 576, 1))
    x = _pointwise(layers, tf.reduce_mean(x, [1, 2], keepdims=True), "conv_head", 1024)
    return tf.reshape(_hard_swish(x), [-1, 1024])


def _inverted_residual(layers: Layers, x: tf.Tensor, name: str, block: _Block) -> tf.Tensor:
    y = block.activation(layers.conv_bn(x, (f"{name}.conv_pw", f"{name}.bn1"), block.widened, 1))
    y = layers.depthwise(y, f"{name}.conv_dw", block.size, block.stride)
    y = block.activation(layers.batch_norm(y, f"{name}.bn2", film=True))
    if block.squeezed:
        y = _gated(layers, y, f"{name}.se", block.squeezed)
    y = layers.conv_bn(y, (f"{name}.conv_pwl", f"{name}.bn3"), block.filters, 1, lora=True)
    return x + y if block.stride == 1 and x.shape[-1] == block.filters else y


def _gated(layers: Layers, x: tf.Tensor, name: str, squeezed: int) -> tf.Tensor:
    """Squeeze and excitation (Hu et al., 2018)."""
    means = tf.reduce_mean(x, [1, 2], keepdims=True)
    hidden = tf.nn.relu(_pointwise(layers, means, f"{name}.conv_reduce", squeezed))
    return x * _hard_sigmoid(_pointwise(layers, hidden, f"{name}.conv_expand", x.shape[-1]))


def _pointwise(layers: Layers, x: tf.Tensor, name: str, filters: int) -> tf.Tensor:
    return layers.bias(layers.conv(x, name, filters, 1), name)
