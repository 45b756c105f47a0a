"""Any Hugging Face checkpoint of a family that filmfed has, shaped by its `config.json`."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.files import read_json
from filmfed.models.backbones import bit, mobilenet, resnet, vit, weight_files
from filmfed.models.ops.layers import Layers, Options

Config = Mapping[str, Any]

# By family, a function of layers, standardised images, options, and then its shape.
_NETWORKS: dict[str, Callable[..., tf.Tensor]] = {
    "resnet": resnet.resnet,
    "transformers_resnet": resnet.resnet,
    "bit": bit.bit,
    "transformers_bit": bit.bit,
    "mobilenet": mobilenet.mobilenet,
    "vit": lambda layers, x, _, **shape: vit.Transformer(**shape)(layers, x),
    "timm_vit": lambda layers, x, _, **shape: vit.TimmTransformer(**vit.TIMM, **shape)(layers, x),
    "dinov2": lambda layers, x, _, **shape: vit.Transformer(**vit.DINOV2, **shape)(layers, x),
    "clip": lambda layers, x, _, **shape: vit.ClipTransformer(**vit.CLIP, **shape)(layers, x),
}
_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_VIT_SIZES = {
    "tiny": {"width": 192, "depth": 12, "heads": 3},
    "small": {"width": 384, "depth": 12, "heads": 6},
    "base": {"width": 768, "depth": 12, "heads": 12},
    "large": {"width": 1024, "depth": 24, "heads": 16},
}
# timm's configs give an architecture's name, and not its shape.
_TIMM: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet18": ("resnet", {"depths": (2, 2, 2, 2), "bottleneck": False}),
    "resnet26": ("resnet", {"depths": (2, 2, 2, 2), "bottleneck": True}),
    "resnet34": ("resnet", {"depths": (3, 4, 6, 3), "bottleneck": False}),
    **{f"resnet{n}": ("resnet", {"depths": _DEPTHS[n], "bottleneck": True}) for n in _DEPTHS},
    **{
        f"resnetv2_{n}x{factor}_bit": ("bit", {"depths": _DEPTHS[n], "width_factor": factor})
        for n, factor in [(50, 1), (50, 3), (101, 1), (101, 3), (152, 2), (152, 4)]
    },
    **{
        f"vit_{size}_patch{patch}_{side}": (
            "timm_vit",
            shape | {"patch": patch, "pretrained_grid": side // patch},
        )
        for size, shape in _VIT_SIZES.items()
        for patch in (8, 16, 32)
        for side in (224, 384)
    },
    "mobilenetv3_small_100": ("mobilenet", {}),
}
_TRANSFORMERS = ("vit", "dinov2", "clip", "clip_vision_model", "resnet", "bit")
# The only values that we have ported. A config may leave any of these out.
_USUAL = {
    "num_channels": 3,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "embedding_size": 64,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "in_chans": 3,
    "num_groups": 32,
    "global_padding": None,
    "embedding_dynamic_padding": False,
    "output_stride": 32,
}
# A CLIP config leaves out whatever is as in ViT-B/32.
_CLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 32,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
# By family, from timm's names for the weights to those of transformers.
_RENAMED: dict[str, dict[str, str | Callable[[re.Match[str]], str]]] = {
    "transformers_resnet": {
        r"^layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
        r"^conv1": "embedder.embedder.convolution",
        r"^bn1": "embedder.embedder.normalization",
        r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
        r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    },
    "transformers_bit": {
        r"^stem\.conv": "embedder.convolution",
        r"^stages\.(\d)\.blocks": r"encoder.stages.\1.layers",
    },
}
_MOST_BLOCKS = 100


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What a checkpoint's configs say of its network.

    Attributes:
      family: Chooses the network's function.
      shape: That function's keyword arguments.
      mean: The mean of each channel, which is subtracted from pixels that run from 0 to 1.
      deviation: The standard deviation of each channel, which then divides them.
      image_size: The image side that it was published for.
    """

    family: str
    shape: dict[str, Any]
    mean: list[float]
    deviation: list[float]
    image_size: int

    @classmethod
    def read(cls, repository: str, folder: Path | None = None) -> Self:
        """Returns what a repository's configs say, and refuses a family that filmfed lacks.

        Each config is read from `folder` if it is there, and is downloaded otherwise.
        """

        def config_file(name: str) -> Config:
            if folder and (folder / name).is_file():
                return read_json(folder / name)
            return read_json(weight_files.downloaded(repository, name))

        try:
            config = config_file("config.json")
            if config.get("architecture") in _TIMM:
                family, shape = _timm_network(repository, config)
                pixels = config["pretrained_cfg"]
                return cls(family, shape, pixels["mean"], pixels["std"], pixels["input_size"][-1])
            if config.get("model_type") in _TRANSFORMERS:
                family, shape = _transformers_network(repository, config)
                return cls(family, shape, *_pixels(config_file("preprocessor_config.json")))
        except InputError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"Cannot make sense of {repository}'s configs: {error!r}.") from None
        kind = config.get("architecture") or config.get("model_type") or "unknown"
        raise InputError(
            f"{repository} is of the family {kind}, which filmfed does not have. From transformers "
            f"it has {', '.join(_TRANSFORMERS)}. From timm it has resnet18 to resnet152, "
            "resnetv2_*_bit, vit_tiny_patch* to vit_large_patch*, and mobilenetv3_small_100."
        )

    def to_json(self) -> str:
        """Returns the fields as JSON, in a fixed order."""
        return json.dumps(dataclasses.asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Returns the checkpoint that `to_json` wrote."""
        return cls(**json.loads(text))

    def __call__(self, layers: Layers, images: tf.Tensor, options: Options) -> tf.Tensor:
        mean, deviation = (tf.constant(each, images.dtype) for each in (self.mean, self.deviation))
        return _NETWORKS[self.family](layers, (images - mean) / deviation, options, **self.shape)

    def stored_name(self, name: str) -> str:
        """Returns the name that the checkpoint's file has for one of the network's weights."""
        for pattern, replacement in _RENAMED.get(self.family, {}).items():
            name = re.sub(pattern, replacement, name)
        return name


def _timm_network(repository: str, config: Config) -> tuple[str, dict[str, Any]]:
    family, shape = _TIMM[config["architecture"]]
    changes = config.get("model_args", {})
    usual = dict.fromkeys(changes.keys() - {"num_classes", "dynamic_img_size", *_USUAL})
    if family == "timm_vit":
        usual["img_size"] = [shape["patch"] * shape["pretrained_grid"]] * 2
    usual["global_pool"] = "token" if family == "timm_vit" else "avg"
    _refuse_variants(repository, {**config, **changes}, **usual)
    return family, shape


def _transformers_network(repository: str, config: Config) -> tuple[str, dict[str, Any]]:
    family = config["model_type"].removesuffix("_vision_model")
    if family in ("resnet", "bit"):
        return f"transformers_{family}", _resnet_shape(repository, config)
    if family == "clip":
        config = {**_CLIP_DEFAULTS, **config.get("vision_config", config)}
    return family, _transformer_shape(repository, config)


def _resnet_shape(repository: str, config: Config) -> dict[str, Any]:
    bottleneck = config["layer_type"] != "basic"
    widths = [(256 if bottleneck else 64) << stage for stage in range(4)]
    _refuse_variants(repository, config, hidden_act="relu", hidden_sizes=widths)
    depths = [_count(config["depths"][stage], _MOST_BLOCKS) for stage in range(4)]
    if config["model_type"] == "resnet":
        return {"depths": depths, "bottleneck": bottleneck}
    _refuse_variants(repository, config, layer_type="preactivation", width_factor=1)
    return {"depths": depths}


def _transformer_shape(repository: str, config: Config) -> dict[str, Any]:
    activation = config["hidden_act"] if config["hidden_act"] in vit.ACTIVATIONS else "gelu"
    _refuse_variants(repository, config, hidden_act=activation)
    width, heads = _count(config["hidden_size"]), _count(config["num_attention_heads"])
    if width % heads:
        raise ValueError(f"{heads} heads do not divide a width of {width}")
    patch = _count(config["patch_size"])
    is_dinov2 = config.get("model_type") == "dinov2"
    mlp_width = int(config["mlp_ratio"] * width) if is_dinov2 else config["intermediate_size"]
    return {
        "width": width,
        "depth": _count(config["num_hidden_layers"], _MOST_BLOCKS),
        "heads": heads,
        "patch": patch,
        "pretrained_grid": _count(config["image_size"] // patch),
        "epsilon": float(config["layer_norm_eps"]),
        "mlp_width": _count(mlp_width),
        "activation": activation,
    }


def _count(value: Any, most: int = 2**15) -> int:
    if not isinstance(value, int) or not 1 <= value <= most:
        raise ValueError(f"{value!r} is not a whole number from 1 to {most}")
    return value


def _refuse_variants(repository: str, config: Config, **more: Any) -> None:
    for key, usual in (_USUAL | more).items():
        if config.get(key, usual) != usual:
            raise InputError(
                f"{repository} has {key}={config[key]}, but filmfed has its family only with "
                f"{key}={usual}."
            )


def _pixels(preprocessor: Config) -> tuple[list[float], list[float], int]:
    """Returns the channels' means and standard deviations, and the image's side."""
    size = preprocessor.get("crop_size") or preprocessor["size"]
    side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    mean, deviation = 0, 1
    if preprocessor.get("do_normalize", True):
        mean, deviation = preprocessor["image_mean"], preprocessor["image_std"]
    return _by_channel(mean), _by_channel(deviation), _count(side)


def _by_channel(values: Any) -> list[float]:
    return [float(value) for value in np.broadcast_to(values, 3)]
