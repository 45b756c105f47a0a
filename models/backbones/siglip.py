"""SigLIP (Zhai et al., 2023), whose two encoders put images and texts into one space."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.extras import import_extra
from filmfed.imagesets.storage.index_cache import cached_index
from filmfed.models.backbones import weight_files
from filmfed.models.backbones.vit import B16, CLIP, Transformer
from filmfed.models.catalog import BACKBONES, BackboneSettings
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.weights import Weights, WeightSpec, WeightStore

_TOKENS, _VOCABULARY = 64, 32_000
_END = "</s>"  # It ends each text, and pads it to the length that the model was trained on.
_TEXTS_AT_ONCE = 16
_TOKENIZER = "tokenizer.json"


class _ImageEncoder(Transformer):
    """It has no class token. One learned query attends to the patches after the last block."""

    def _embed(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        name = "embeddings.patch_embedding"
        x = layers.bias(layers.conv(x, name, self.width, self.patch, self.patch), name)
        table = layers.weight(  # Like every matrix, it was transposed as it was read.
            "embeddings.position_embedding.weight",
            WeightSpec((self.width, self.pretrained_grid**2)),
        )
        grid = x.shape[1]
        positions = self._on_grid(tf.transpose(table), grid)
        return tf.reshape(x, [-1, grid * grid, self.width]) + tf.cast(positions, x.dtype)

    def _pooled(self, layers: Layers, tokens: tf.Tensor) -> tf.Tensor:
        name = "vision_model.head"  # The prefix keeps it apart from a classifier's head.
        tokens = self._encoded(layers, tokens)
        probe = layers.weight(f"{name}.probe", WeightSpec((1, 1, self.width)), tokens.dtype)
        probes = probe * tf.ones_like(tokens[:, :1])  # An adapter needs one for each image.
        parts = [f"{name}.attention.{part}" for part in ("query", "key", "value", "out_proj")]
        x = self._attention(layers, probes, tokens, parts)
        y = layers.layer_norm(x, f"{name}.layernorm", self.epsilon, film=True)
        return (x + self._mlp(layers, y, name))[:, 0]


class _TextEncoder(Transformer):
    """It reads the last token, and masks none."""

    def embeddings(self, layers: Layers, tokens: np.ndarray) -> tf.Tensor:
        def table(kind: str, rows: int) -> tf.Tensor:
            name = f"text_model.embeddings.{kind}_embedding.weight"
            return layers.weight(name, WeightSpec((self.width, rows)))

        x = tf.transpose(tf.gather(table("token", _VOCABULARY), tokens, axis=1), [1, 2, 0])
        x += tf.transpose(table("position", _TOKENS))
        x = self._encoded(layers, x, slice(-1, None))[:, 0]
        return layers.dense(x, "text_model.head", self.width)


_BASE: dict[str, Any] = B16 | CLIP | {"epsilon": 1e-6, "activation": "gelu_pytorch_tanh"}
_IMAGES = _ImageEncoder(**_BASE)
_TEXTS = dataclasses.replace(
    _TextEncoder(**_BASE),
    blocks="text_model.encoder.layers",
    last_norm="text_model.final_layer_norm",
)


def siglip_base(layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
    """Returns SigLIP-B/16's embeddings, [images, 768], for images with pixels from 0 to 1."""
    return _IMAGES(layers, 2 * images - 1)


def head_of_texts(settings: BackboneSettings, texts: Sequence[str]) -> Weights:
    """Returns SigLIP's own logits for these texts, as the "kernel" and the "bias" of a head.

    The text encoder runs once, and its result is cached.
    """
    repository = str(BACKBONES[settings.model_type].repository)
    if settings.restore_model_path:
        weights = weight_files.located(settings.restore_model_path)
    else:
        weights = weight_files.downloaded(repository)

    def build() -> Weights:
        tokenizer = weights.with_name(_TOKENIZER)
        if not tokenizer.is_file():
            tokenizer = weight_files.downloaded(repository, _TOKENIZER)
        embeddings = embed_texts(weights, tokenizer, texts).T
        scalars = dict.fromkeys(["logit_scale", "logit_bias"], (1,))
        log_scale, bias = weight_files.WeightFile(weights, scalars, settings.model_type).values()
        kernel = np.exp(log_scale) * embeddings / np.linalg.norm(embeddings, axis=0)
        return {"kernel": kernel, "bias": np.repeat(bias, len(texts))}

    return cached_index([weights], ("texts", list(texts)), build)


def embed_texts(weights: Path, tokenizer: Path, texts: Sequence[str]) -> np.ndarray:
    """Returns SigLIP-B/16's embeddings of texts, [texts, 768]. A text is cut after 63 tokens.

    Args:
      weights: The checkpoint's safetensors file.
      tokenizer: Its `tokenizer.json`.
      texts: Any number of them.
    """
    tokenizers = import_extra("tokenizers", "text", "SigLIP's text encoder")
    encoder = tokenizers.Tokenizer.from_file(str(tokenizer)).compile()
    tokens = np.full((len(texts), _TOKENS), encoder.token_to_id(_END))
    for row, text in zip(tokens, texts, strict=True):
        ids = encoder.encode(text, add_special_tokens=False).ids[: _TOKENS - 1]
        row[: len(ids)] = ids

    outline = Layers(None)
    with tf.Graph().as_default():
        _TEXTS.embeddings(outline, tokens[:1])
    shapes = {name: spec.shape for name, spec in outline.specs.items()}
    layers = Layers(WeightStore(weight_files.WeightFile(weights, shapes, "siglip_base")))
    chunks = np.split(tokens, range(_TEXTS_AT_ONCE, len(tokens), _TEXTS_AT_ONCE))
    return np.concatenate([_TEXTS.embeddings(layers, chunk) for chunk in chunks])
