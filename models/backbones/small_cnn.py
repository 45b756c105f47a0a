"""The small tanh networks of Tramèr and Boneh (2021), trained privately from scratch."""

import math

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.ops.layers import Layers, Options, standardize_imagenet

# Filters of the convolutions before each pooling.
ON_FEATURES = ((64,), (64,))
ON_PIXELS = ((32, 32), (64, 64), (128, 128))


def pixels(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the standardised images themselves, for a network that learns end to end."""
    return standardize_imagenet(images)


def small_cnn(layers: Layers, x: tf.Tensor) -> tf.Tensor:
    """Returns [examples, features] for maps [examples, side, side, channels].

    Three channels get the deeper network, and any other number the shallower one.
    """
    if x.shape.rank != 4:
        raise InputError("--head=cnn needs feature maps: --model_type=scatternet, dct or pixels.")
    plan = ON_PIXELS if x.shape[-1] == 3 else ON_FEATURES
    for stage, widths in enumerate(plan):
        for index, filters in enumerate(widths):
            name = f"cnn.{stage}.{index}"
            x = tf.tanh(layers.bias(layers.conv(x, name, filters, 3), name))
        if plan == ON_PIXELS or stage == 0:
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])
