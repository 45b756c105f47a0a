"""The layers that architectures are written in.

An architecture is a plain function that calls these by name. The same function then runs frozen,
with each image's own FiLM values, with every weight trained, or just to list its weights.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from filmfed.backend import eager_mode, tf
from filmfed.models.adaptation import Adapters
from filmfed.models.ops import winograd
from filmfed.models.ops.norms import group_norm, standardized
from filmfed.models.weights import Site, WeightSpec, WeightStore

NORM_EPSILON = 1e-5
_MAX_PATCHED_SIDE = 4  # Of the output. On larger maps, oneDNN is as fast.


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices of `BackboneSettings` that shape a ResNet."""

    width: int = 64
    feature_block: int = 4
    feature_grid: int = 1


@dataclasses.dataclass(frozen=True)
class KernelRule:
    """How a convolution's kernel is computed from its stored weight.

    `stored_shape(channels, filters)` is that weight's shape, and `to_kernel` computes the kernel.
    """

    stored_shape: Callable[[int, int], tuple[int, ...]]
    to_kernel: Callable[[tf.Tensor], tf.Tensor]


class Layers:
    """Layers over a store of frozen weights, some of which `adapted` replaces.

    An adapted tensor has its weight's shape, or that with a leading axis of one value per image.
    `adapters` changes the outputs of the layers to which an adaptation has added weights.
    Without a store, the layers only record in `specs` and `sites` what they would need. With
    `batch_statistics`, batch norms use the batch's own moments and leave them in that dict.
    `tuned_for` picks the faster way for that device. Without it, layers use only the operations
    that every runtime has.

    `film=True` marks a norm for FiLM to train, and `lora=True` marks a kernel for LoRA. A ResNet
    adds the maps after each stage to `stage_outputs`, so that `auto` can choose among them.
    """

    def __init__(
        self,
        store: WeightStore | None,
        adapted: Mapping[str, tf.Tensor] | None = None,
        *,
        adapters: Adapters | None = None,
        tuned_for: Literal["cpu", "gpu"] | None = None,
        batch_statistics: dict[str, tf.Tensor] | None = None,
    ) -> None:
        self.specs: dict[str, WeightSpec] = {}
        self.sites: dict[str, Site] = {}
        self.stage_outputs: list[tf.Tensor] = []
        self._store = store
        self._adapters = adapters
        self._adapted = adapted or {}
        self._tuned_for = tuned_for
        self._batch_statistics = batch_statistics

    def weight(self, name: str, spec: WeightSpec, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Returns the weight of this whole name: its adapted value, or else its frozen one."""
        self.specs[name] = spec
        if name in self._adapted:
            return tf.cast(self._adapted[name], dtype)
        if self._store is None:
            return tf.raw_ops.Placeholder(dtype=dtype, shape=spec.shape)
        return self._store.tensor(name, dtype)

    def _output(self, site: Site, x: tf.Tensor, frozen_output: tf.Tensor) -> tf.Tensor:
        self.sites[site.name] = site
        return self._adapters(site.name, x, frozen_output) if self._adapters else frozen_output

    def dense(self, x: tf.Tensor, name: str, units: int, *, lora: bool = False) -> tf.Tensor:
        """Returns a dense layer's output [images, ..., units], for `x` of [images, ..., in]."""
        shape = (x.shape[-1], units)
        kernel = self.weight(f"{name}.weight", WeightSpec(shape), x.dtype)
        if kernel.shape.rank == 3 or self._is_per_image(f"{name}.bias"):
            y = self.bias(project(x, kernel), name)
        else:  # oneDNN fuses a product with the bias that follows it at once.
            y = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), kernel)
            y = tf.reshape(self.bias(y, name), [-1, *x.shape[1:-1], units])
        return self._output(Site(name, "dense", kernel_shape=shape, lora=lora), x, y)

    def _is_per_image(self, vector: str) -> bool:
        return vector in self._adapted and len(self._adapted[vector].shape) == 2

    def bias(self, x: tf.Tensor, name: str) -> tf.Tensor:
        """Returns `x` plus the weight `{name}.bias`, which has one number for each channel."""
        bias = self.weight(f"{name}.bias", WeightSpec((x.shape[-1],), 0.0), x.dtype)
        return tf.nn.bias_add(x, bias) if bias.shape.rank == 1 else x + _across(bias, x)

    def conv(
        self,
        x: tf.Tensor,
        name: str,
        filters: int,
        size: int,
        stride: int = 1,
        *,
        rule: KernelRule | None = None,
        lora: bool = False,
        folded_scale: Callable[[], np.ndarray] | None = None,
    ) -> tf.Tensor:
        """Returns the convolution of [images, side, side, channels] with `filters` square kernels.

        It pads by `size // 2` on every side, as PyTorch models do, unless `size == stride`.
        `folded_scale` returns a factor for each filter of a frozen kernel.
        """
        shape = (size, size, x.shape[-1], filters)
        site = Site(name, "conv", {}, shape, stride, lora, rule.to_kernel if rule else None)
        weight = f"{name}.weight"
        # Merged adapters leave a kernel that no rule would give.
        if rule and any(f"{name}.kernel" in each for each in (self._adapted, self._store or ())):
            weight, rule = f"{name}.kernel", None
        y = self._convolved(x, weight, filters, size, stride, rule, folded_scale)
        return self._output(site, x, y)

    def _convolved(
        self,
        x: tf.Tensor,
        name: str,
        filters: int,
        size: int,
        stride: int,
        rule: KernelRule | None,
        folded_scale: Callable[[], np.ndarray] | None,
    ) -> tf.Tensor:
        store = self._store
        side, channels = x.shape[1], x.shape[-1]
        shape = rule.stored_shape(channels, filters) if rule else (size, size, channels, filters)
        if store is None or name in self._adapted:
            weight = self.weight(name, WeightSpec(shape))
            kernel = tf.cast(rule.to_kernel(weight) if rule else weight, x.dtype)
            return self._convolved_by_trained(x, kernel, stride)

        def frozen_kernel() -> np.ndarray:
            kernel = store[name]
            if rule:
                with eager_mode():
                    kernel = rule.to_kernel(tf.constant(kernel)).numpy()
            return kernel * folded_scale() if folded_scale else kernel

        def transformed_kernel() -> np.ndarray:
            return winograd.transform_kernel(frozen_kernel(), side)

        key = (name, folded_scale is None)
        if self._takes_winograd(x, size, stride, is_trained=False):
            return winograd.convolve(x, store.derived((key, side), transformed_kernel, x.dtype))
        if rule or folded_scale:
            return convolve(x, store.derived(key, frozen_kernel, x.dtype), stride)
        return convolve(x, store.tensor(name, x.dtype), stride)

    def _convolved_by_trained(self, x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
        size, side = kernel.shape[-3], x.shape[1]
        if not self._tuned_for or size == 1 or kernel.shape.rank == 5:
            return convolve(x, kernel, stride)
        if x.shape[0] == 1:  # As a matrix product, its gradient can be vectorized over examples.
            return convolve(x, kernel[None], stride)
        if self._takes_winograd(x, size, stride, is_trained=True):
            return winograd.convolve(x, winograd.transform_kernel(kernel, side))
        if self._tuned_for == "cpu" and size == 3 and side <= _MAX_PATCHED_SIDE * stride:
            return convolve_patches(x, kernel, stride)
        return convolve(x, kernel, stride)

    def _takes_winograd(self, x: tf.Tensor, size: int, stride: int, *, is_trained: bool) -> bool:
        is_faster = winograd.is_faster(x.shape[1], x.shape[-1], is_trained=is_trained)
        return self._tuned_for == "cpu" and (size, stride) == (3, 1) and is_faster

    def depthwise(self, x: tf.Tensor, name: str, size: int, stride: int = 1) -> tf.Tensor:
        """Returns the convolution of each channel with its own kernel, padded by `size // 2`."""
        shape = (size, size, 1, x.shape[-1])
        kernel = self.weight(f"{name}.weight", WeightSpec(shape), x.dtype)
        kernel = tf.reshape(kernel, [size, size, x.shape[-1], 1])
        y = tf.nn.depthwise_conv2d(pad(x, size // 2), kernel, [1, stride, stride, 1], "VALID")
        return self._output(Site(name, "depthwise", kernel_shape=shape, stride=stride), x, y)

    def max_pool(self, x: tf.Tensor) -> tf.Tensor:
        """Returns the maxima of 3×3 windows at stride 2, after padding with zeros."""
        x = pad(x, 1)
        if self._tuned_for != "gpu":
            return tf.nn.max_pool2d(x, 3, 2, "VALID")
        # The gradient of that operation adds atomically on a GPU, and so in no fixed order.
        stop = x.shape[1] - 2
        x = functools.reduce(tf.maximum, [x[:, :, i : i + stop : 2] for i in range(3)])
        return functools.reduce(tf.maximum, [x[:, i : i + stop : 2] for i in range(3)])

    def conv_bn(
        self,
        x: tf.Tensor,
        names: tuple[str, str],
        filters: int,
        size: int,
        stride: int = 1,
        *,
        film: bool = False,
        lora: bool = False,
        rule: KernelRule | None = None,
    ) -> tf.Tensor:
        """Returns the output of a convolution and its batch norm, whose two names are `names`.

        Where both are frozen, the norm is folded into the kernel and a bias.
        """
        conv, norm = names
        store = self._store
        if store is None or any(map(self._is_adapted, names)):
            y = self.conv(x, conv, filters, size, stride, rule=rule, lora=lora)
            return self.batch_norm(y, norm, film=film)

        def scale() -> np.ndarray:
            variance = store[f"{norm}.running_var"]
            return store[f"{norm}.weight"] / np.sqrt(variance + NORM_EPSILON)

        def offset() -> np.ndarray:
            return store[f"{norm}.bias"] - scale() * store[f"{norm}.running_mean"]

        y = self.conv(x, conv, filters, size, stride, rule=rule, folded_scale=scale)
        return tf.nn.bias_add(y, store.derived((norm, "offset"), offset, x.dtype))

    def _is_adapted(self, layer: str) -> bool:
        replaced = any(name.rpartition(".")[0] == layer for name in self._adapted)
        return replaced or layer in (self._adapters or ())

    def batch_norm(
        self, x: tf.Tensor, name: str, *, film: bool = False, affine: bool = True
    ) -> tf.Tensor:
        """Returns `x` normalized by the stored statistics, or by its own with `batch_statistics`.

        Without `affine`, the layer has no scale or offset.
        """
        shape = (x.shape[-1],)
        mean = self.weight(f"{name}.running_mean", WeightSpec(shape, 0.0, "statistic"))
        variance = self.weight(f"{name}.running_var", WeightSpec(shape, 1.0, "statistic"))
        scale, offset = self._affine(x, name, film) if affine else (tf.ones(shape), tf.zeros(shape))
        if self._batch_statistics is not None:
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
                x, scale, offset, epsilon=NORM_EPSILON
            )
            self._batch_statistics[f"{name}.running_mean"] = mean
            self._batch_statistics[f"{name}.running_var"] = variance
            return y
        scale = scale * tf.math.rsqrt(variance + NORM_EPSILON)
        y = x * _across(scale, x) + _across(offset - scale * mean, x)
        return self._output(Site(name, "norm"), x, y)

    def group_norm(
        self, x: tf.Tensor, name: str, groups: int, *, film: bool = False, relu: bool = False
    ) -> tf.Tensor:
        """Returns `x` normalized over `groups` groups of channels, and then scaled and offset.

        With `relu`, a ReLU follows, and an adaptation sees the two as one layer.
        """
        scale, offset = self._affine(x, name, film)
        y = group_norm(x, scale, offset, groups, NORM_EPSILON, relu)
        return self._output(Site(name, "norm"), x, y)

    def layer_norm(
        self, x: tf.Tensor, name: str, epsilon: float, *, film: bool = False
    ) -> tf.Tensor:
        """Returns `x` normalized over its last axis, and then scaled and offset."""
        scale, offset = self._affine(x, name, film)
        y = standardized(x, epsilon) * _across(scale, x) + _across(offset, x)
        return self._output(Site(name, "norm"), x, y)

    def _affine(self, x: tf.Tensor, name: str, film: bool) -> tuple[tf.Tensor, tf.Tensor]:
        shape = (x.shape[-1],)
        role = "film" if film else "weight"
        return (
            self.weight(f"{name}.weight", WeightSpec(shape, 1.0, role)),
            self.weight(f"{name}.bias", WeightSpec(shape, 0.0, role)),
        )


def _across(values: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Shapes [channels] or [images, channels] to broadcast over the positions of `x`."""
    ones = [1] * (x.shape.rank - 2)
    return tf.cast(tf.reshape(values, [-1, *ones, x.shape[-1]]), x.dtype)


def project(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Returns `x` [images, ..., in] times a kernel, as [images, ..., out].

    The kernel is [in, out] or [1, in, out], or [images, in, out] to give each image its own.
    """
    width, units = kernel.shape[-2:]
    if kernel.shape.rank == 2 or kernel.shape[0] == 1:
        y = tf.matmul(tf.reshape(x, [-1, width]), tf.reshape(kernel, [width, units]))
    else:
        y = tf.matmul(tf.reshape(x, [-1, math.prod(x.shape[1:-1]), width]), kernel)
    return tf.reshape(y, [-1, *x.shape[1:-1], units])


def pad(x: tf.Tensor, margin: int) -> tf.Tensor:
    """Returns maps [images, height, width, channels] with `margin` zeros on every side."""
    return tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]])


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Returns the convolution of `x` with a kernel [size, size, in, out], padded as `conv` is.

    A kernel with a further leading axis gives each image its own.
    """
    size = kernel.shape[-3]
    if kernel.shape.rank == 5:
        padded = x if size == stride else pad(x, size // 2)
        stop = padded.shape[1] - size + 1
        rows = tf.concat([padded[:, :, j : j + stop : stride] for j in range(size)], -1)
        patches = tf.concat([rows[:, i : i + stop : stride] for i in range(size)], -1)
        return project(patches, tf.reshape(kernel, [-1, patches.shape[-1], kernel.shape[-1]]))
    if size == 1:
        # On small maps oneDNN's matrix product beats its convolution, whose strided form at times
        # gets the kernel's gradient wrong under AVX2.
        x = x if stride == 1 else tf.nn.avg_pool2d(x, 1, stride, "VALID")
        y = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), tf.reshape(kernel, kernel.shape[2:]))
        return tf.reshape(y, [-1, *x.shape[1:3], kernel.shape[-1]])
    if stride == 1:
        return tf.nn.conv2d(x, kernel, 1, "SAME")
    # Explicit padding inside the convolution would leave oneDNN's kernels.
    return tf.nn.conv2d(x if size == stride else pad(x, size // 2), kernel, stride, "VALID")


def convolve_narrow(x: tf.Tensor, kernels: tf.Tensor, stride: int) -> tf.Tensor:
    """Returns what `convolve` does, for kernels [images or 1, size, size, in, a few filters].

    With per-image kernels, one matrix product applies every tap at every position. A convolution
    with a constant kernel then adds each position's neighbours.
    """
    count, size, _, channels, filters = kernels.shape
    if count == 1:
        return convolve(x, tf.squeeze(kernels, 0), stride)
    taps = size * size * filters
    by_tap = project(x, tf.reshape(tf.transpose(kernels, [0, 3, 1, 2, 4]), [-1, channels, taps]))
    picks = np.eye(taps, dtype=np.float32).reshape(taps, size, size, filters).transpose(1, 2, 0, 3)
    return convolve(by_tap, tf.constant(picks, x.dtype), stride)


def convolve_patches(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Returns what `convolve` does, by one product that picks patches and one that weighs them.

    oneDNN's gradient of a kernel is several times slower on such maps, and so are slices.
    """
    side = x.shape[1]
    size, _, channels, filters = kernel.shape
    starts = np.arange(0, side, stride) - size // 2
    line = np.add.outer(starts, np.arange(size))[..., None] == np.arange(side)
    picks = np.einsum("yia,xjb->yxijab", line, line).reshape(-1, side * side).astype(np.float32)
    patches = tf.matmul(picks, tf.reshape(x, [-1, side * side, channels]))
    depth = size * size * channels
    y = tf.matmul(tf.reshape(patches, [-1, depth]), tf.reshape(kernel, [depth, filters]))
    return tf.reshape(y, [-1, len(starts), len(starts), filters])


def standardize_imagenet(images: tf.Tensor) -> tf.Tensor:
    """Returns images from 0 to 1, standardised by ImageNet's statistics of each channel."""
    mean = tf.constant([0.485, 0.456, 0.406], images.dtype)
    deviation = tf.constant([0.229, 0.224, 0.225], images.dtype)
    return (images - mean) / deviation
