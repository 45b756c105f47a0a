"""The settings of networks with the layers of real ones, but so few that they trace quickly."""

import numpy as np

from filmfed import models
from filmfed.backend import tf
from filmfed.models.backbones.bit import bit
from filmfed.models.backbones.resnet import resnet
from filmfed.models.backbones.vit import Transformer


def one_resnet_block(layers, images, options):
    return resnet(layers, 2 * images - 1, options, depths=(1,), bottleneck=False)


def one_bit_block(layers, images, options):
    return bit(layers, 2 * images - 1, options, depths=(1,))


def two_transformer_blocks(layers, images, options):
    shape = {"width": 8, "depth": 2, "heads": 2, "patch": 4, "pretrained_grid": 3}
    return Transformer(**shape, epsilon=1e-6, layer_scale=True)(layers, images)


def mean_colour(layers, images, options):
    return tf.reduce_mean(images, [1, 2]) - 0.2


def head_of_colours(settings, texts):
    """The text encoder of `mean_colour`, which knows three words."""
    kernel = [[word in text for text in texts] for word in ("red", "green", "blue")]
    return {"kernel": 12 * np.float32(kernel), "bias": np.full(len(texts), -7, "f4")}


def _registered(network):
    name = network.__name__
    models.register_backbone(name, models.BackboneEntry(f"{__name__}:{name}"))
    shape = {"width": 4, "image_size": 16, "feature_block": 1}
    return {"model_type": name, "random_weights": True, **shape}


RESNET = _registered(one_resnet_block)
BIT = _registered(one_bit_block)
TRANSFORMER = _registered(two_transformer_blocks)

COLOURS = {"model_type": "mean_colour"}
models.register_backbone(
    "mean_colour",
    models.BackboneEntry(
        f"{__name__}:mean_colour",
        image_size=16,
        has_options=False,
        has_weights=False,
        text_encoder=f"{__name__}:head_of_colours",
    ),
)
