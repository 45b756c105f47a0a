"""Vision transformers, under Hugging Face's names for the weights."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.ops.layers import Layers, Options, standardize_imagenet
from filmfed.models.weights import WeightSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transformer:
    """ViT (Dosovitskiy et al., 2021), and DINOv2 (Oquab et al., 2024) with `layer_scale`.

    Attributes:
      width: The dimension of a token.
      depth: The number of blocks.
      heads: The number of attention heads.
      patch: The side of the square that becomes one token.
      pretrained_grid: The patches along a side for which positions were learned.
      epsilon: What the layer norms add to the variance.
      mlp_width: The hidden units of a block. By default, four times `width`.
      activation: A key of `ACTIVATIONS`.
      layer_scale: Whether each branch of a block ends in a learned scale.
      blocks: This and the fields after it are the checkpoint's names for the layers.
    """

    width: int
    depth: int
    heads: int
    patch: int
    pretrained_grid: int
    epsilon: float
    mlp_width: int | None = None
    activation: str = "gelu"
    layer_scale: bool = False
    blocks: str = "encoder.layer"
    norms: tuple[str, str] = ("layernorm_before", "layernorm_after")
    attention: tuple[str, str, str, str] = (
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
    )
    mlp: tuple[str, str] = ("intermediate.dense", "output.dense")
    last_norm: str = "layernorm"

    def __call__(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        """Returns the class token after the last norm, [images, width], for standardised images."""
        if x.shape[1] % self.patch:
            raise InputError(
                f"--image_size must be a multiple of this model's patch, {self.patch}."
            )
        return self._pooled(layers, self._embed(layers, x))

    def _pooled(self, layers: Layers, tokens: tf.Tensor) -> tf.Tensor:
        return self._encoded(layers, tokens, slice(0, 1))[:, 0]

    def _encoded(self, layers: Layers, x: tf.Tensor, read: slice | None = None) -> tf.Tensor:
        """Returns the tokens after all blocks and the last norm, or only those that are `read`."""
        for index in range(self.depth):
            is_last = index == self.depth - 1
            x = self._block(layers, x, f"{self.blocks}.{index}", read if is_last else None)
        return layers.layer_norm(x, self.last_norm, self.epsilon, film=True)

    def _embed(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        name = "embeddings.patch_embeddings.projection"
        x = layers.bias(layers.conv(x, name, self.width, self.patch, self.patch), name)
        token = layers.weight("embeddings.cls_token", WeightSpec((1, 1, self.width)))[0]
        positions = layers.weight(
            "embeddings.position_embeddings",
            WeightSpec((1, 1 + self.pretrained_grid**2, self.width)),
        )[0]
        return self._tokens(x, token, positions)

    def _tokens(self, x: tf.Tensor, token: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Returns the class token and then the patches, each with its position embedding added."""
        grid = x.shape[1]
        of_patches = self._on_grid(positions[1:], grid)
        offsets = tf.concat([token + positions[:1], of_patches], 0)
        patches = tf.reshape(x, [-1, grid * grid, self.width])
        return tf.pad(patches, [[0, 0], [1, 0], [0, 0]]) + tf.cast(offsets, x.dtype)

    def _on_grid(self, positions: tf.Tensor, grid: int) -> tf.Tensor:
        """Returns the patches' position embeddings, resized to [grid², width]."""
        if grid != self.pretrained_grid:
            line = self._resizing(grid)
            positions = tf.matmul(line, tf.reshape(positions, [self.pretrained_grid, -1]))
            positions = tf.matmul(line, tf.reshape(positions, [grid, self.pretrained_grid, -1]))
        return tf.reshape(positions, [-1, self.width])

    def _resizing(self, grid: int) -> np.ndarray:
        """Returns [grid, pretrained_grid], which resizes the position embeddings along one side."""
        return _bicubic(self.pretrained_grid, grid)

    def _block(self, layers: Layers, x: tf.Tensor, name: str, read: slice | None) -> tf.Tensor:
        def scaled(y: tf.Tensor, index: int) -> tf.Tensor:
            if not self.layer_scale:
                return y
            spec = WeightSpec((self.width,), 1.0)
            return y * layers.weight(f"{name}.layer_scale{index}.lambda1", spec, y.dtype)

        y = querying = layers.layer_norm(x, f"{name}.{self.norms[0]}", self.epsilon, film=True)
        if read:  # Nothing reads the other tokens again.
            x, querying = x[:, read], y[:, read]
        attention = [f"{name}.{part}" for part in self.attention]
        x += scaled(self._attention(layers, querying, y, attention), 1)
        y = layers.layer_norm(x, f"{name}.{self.norms[1]}", self.epsilon, film=True)
        return x + scaled(self._mlp(layers, y, name), 2)

    def _mlp(self, layers: Layers, x: tf.Tensor, name: str) -> tf.Tensor:
        x = layers.dense(x, f"{name}.{self.mlp[0]}", self.mlp_width or 4 * self.width)
        return layers.dense(ACTIVATIONS[self.activation](x), f"{name}.{self.mlp[1]}", self.width)

    def _attention(
        self, layers: Layers, querying: tf.Tensor, x: tf.Tensor, names: Sequence[str]
    ) -> tf.Tensor:
        size = self.width // self.heads
        query, key, value, output = names

        def by_head(tokens: tf.Tensor, name: str, lora: bool = False) -> tf.Tensor:
            y = layers.dense(tokens, name, self.width, lora=lora)
            return tf.transpose(tf.reshape(y, [-1, y.shape[1], self.heads, size]), [0, 2, 1, 3])

        queries = by_head(querying, query, lora=True) * size**-0.5
        scores = tf.nn.softmax(tf.matmul(queries, by_head(x, key), transpose_b=True))
        y = tf.transpose(tf.matmul(scores, by_head(x, value, lora=True)), [0, 2, 1, 3])
        return layers.dense(tf.reshape(y, [-1, querying.shape[1], self.width]), output, self.width)


class ClipTransformer(Transformer):
    """CLIP's image encoder (Radford et al., 2021), without its projection to the space of texts."""

    def _embed(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        x = layers.conv(x, "embeddings.patch_embedding", self.width, self.patch, self.patch)
        token = layers.weight("embeddings.class_embedding", WeightSpec((self.width,)))
        table = layers.weight(  # Like every matrix, it was transposed as it was read.
            "embeddings.position_embedding.weight",
            WeightSpec((self.width, 1 + self.pretrained_grid**2)),
        )
        x = self._tokens(x, tf.reshape(token, [1, self.width]), tf.transpose(table))
        return layers.layer_norm(x, "pre_layrnorm", self.epsilon, film=True)  # Sic.


class TimmTransformer(Transformer):
    """ViT as timm names its weights, and resizes its positions."""

    def _embed(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        name = "patch_embed.proj"
        x = layers.bias(layers.conv(x, name, self.width, self.patch, self.patch), name)
        token = layers.weight("cls_token", WeightSpec((1, 1, self.width)))
        shape = (1, 1 + self.pretrained_grid**2, self.width)
        return self._tokens(x, token[0], layers.weight("pos_embed", WeightSpec(shape))[0])

    def _resizing(self, grid: int) -> np.ndarray:
        identity = Image.fromarray(np.eye(self.pretrained_grid, dtype=np.float32))
        return np.array(identity.resize((self.pretrained_grid, grid), Image.Resampling.BICUBIC))


@tf.custom_gradient
def _gelu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Keeps only `x` for the backward pass, where automatic differentiation keeps three tensors."""

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):
            cdf = 0.5 * tf.math.erf(x * 0.5**0.5) + 0.5
            return upstream * (cdf + x * tf.exp(-0.5 * tf.square(x)) * (2 * np.pi) ** -0.5)

    # In this form TFLite's converter knows it, and ONNX's has its operations.
    return 0.5 * x * (1 + tf.math.erf(x / 2**0.5)), backward


def _tanh_gelu(x: tf.Tensor) -> tf.Tensor:
    """GELU's approximation by tanh, in fewer operations: (1 + tanh u) / 2 is sigmoid(2u)."""
    slope = (8 / np.pi) ** 0.5
    return x * tf.sigmoid(x * (slope + 0.044715 * slope * tf.square(x)))


ACTIVATIONS = {
    "gelu": _gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "quick_gelu": lambda x: x * tf.sigmoid(1.702 * x),
}


def _bicubic(source: int, target: int) -> np.ndarray:
    """The matrix of PyTorch's bicubic resize, whose cubic differs from TensorFlow's."""
    slope = -0.75
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    matrix = np.zeros((target, source), np.float32)
    for shift in range(-1, 3):
        taps = np.floor(centres).astype(int) + shift
        gap = np.abs(centres - taps)
        near = ((slope + 2) * gap - (slope + 3)) * gap**2 + 1
        far = slope * (((gap - 5) * gap + 8) * gap - 4)
        matrix[np.arange(target), taps.clip(0, source - 1)] += np.where(gap <= 1, near, far)
    return matrix


DINOV2: dict[str, Any] = {
    "norms": ("norm1", "norm2"),
    "mlp": ("mlp.fc1", "mlp.fc2"),
    "layer_scale": True,
}
CLIP: dict[str, Any] = {
    "blocks": "encoder.layers",
    "norms": ("layer_norm1", "layer_norm2"),
    "attention": tuple(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")),
    "mlp": ("mlp.fc1", "mlp.fc2"),
    "last_norm": "post_layernorm",
}
TIMM: dict[str, Any] = {
    "epsilon": 1e-6,
    "blocks": "blocks",
    "norms": ("norm1", "norm2"),
    "attention": ("attn.query", "attn.key", "attn.value", "attn.proj"),
    "mlp": ("mlp.fc1", "mlp.fc2"),
    "last_norm": "norm",
}
B16: dict[str, Any] = {"width": 768, "depth": 12, "heads": 12, "patch": 16, "pretrained_grid": 14}
_DINOV2_SMALL = Transformer(
    width=384, depth=12, heads=6, patch=14, pretrained_grid=37, epsilon=1e-6, **DINOV2
)


def vit_b16(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of ViT-B/16, [images, 768], for images with pixels from 0 to 1."""
    return Transformer(**B16, epsilon=1e-12)(layers, 2 * images - 1)


def vit_b16_prelogits(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns `vit_b16`'s features after the tanh layer that preceded its pretrained head."""
    return tf.tanh(layers.dense(vit_b16(layers, images, options), "pooler.dense", B16["width"]))


def vit_b16_augreg(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of ViT-B/16 under timm's names, for Steiner et al.'s (2022) weights."""
    return TimmTransformer(**B16, **TIMM)(layers, 2 * images - 1)


def dinov2_small(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns the features of DINOv2 ViT-S/14, [images, 384], for pixels from 0 to 1."""
    return _DINOV2_SMALL(layers, standardize_imagenet(images))
