"""Networks on the 3x3 cosine basis (Ulicny et al., 2019)."""

import functools

import numpy as np

from filmfed.backend import tf
from filmfed.models.backbones.resnet import basic_block, stages
from filmfed.models.ops.layers import KernelRule, Layers, Options, standardize_imagenet


def cosine_filters() -> np.ndarray:
    """Returns the nine filters of the DCT basis as [3, 3, 9], each of L1 norm 1."""
    cosines = np.cos(np.pi * np.outer(np.arange(3) + 0.5, np.arange(3)) / 3)
    filters = np.einsum("xu,yv->xyuv", cosines, cosines).reshape(3, 3, 9)
    return (filters / np.abs(filters).sum((0, 1))).astype(np.float32)


_SUM_OF_COSINES = KernelRule(
    stored_shape=lambda channels, filters: (9, channels, filters),
    to_kernel=lambda weight: tf.tensordot(cosine_filters(), weight, 1),
)


def _responses(images: tf.Tensor) -> tf.Tensor:
    """Returns the response of each of the nine filters to each colour."""
    kernel = np.einsum("xyf,cd->xycdf", cosine_filters(), np.eye(3)).reshape(3, 3, 3, 27)
    return tf.nn.conv2d(images, tf.constant(kernel, images.dtype), 1, "SAME")


def dct(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns fixed features [images, side / 2, side / 2, 27]: the filters' pooled responses."""
    return tf.nn.avg_pool2d(_responses(standardize_imagenet(images)), 2, 2, "VALID")


def harm_rn18(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of a ResNet-18 whose 3x3 kernels are sums of the cosine filters."""
    x = layers.batch_norm(_responses(standardize_imagenet(images)), "spectrum", affine=False)
    x = tf.nn.relu(layers.conv_bn(x, ("conv1", "bn1"), options.width, 1, film=True))
    return stages(layers, x, options, functools.partial(basic_block, rule=_SUM_OF_COSINES))
