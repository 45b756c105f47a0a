"""Pretrained weights on disk: safetensors, in PyTorch's layout."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import write_atomically
from filmfed.imagesets.overlap import Sketch
from filmfed.runs import migrations

FILE_NAME = "model.safetensors"
# The commits at which the catalog's weights are fetched.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/vit-base-patch16-224-in21k": "b4569560a39a0f1af58e3ddaf17facf20ab919b0",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_base_patch16_224.augreg_in21k": "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3",
}
_EXTRACTOR_KEY = "filmfed"
_EXTRACTOR_VERSION = 2
_HASHES = "filmfed.data_hashes"  # A tensor, since every read of a weight parses the header.
# Checkpoints with a classifier, or with a text encoder, nest the backbone.
_PREFIXES = ("", "vit.", "dinov2.", "resnet.", "bit.", "vision_model.")
# timm stacks these three as `qkv`, and PyTorch's own attention as `in_proj`.
_FUSED = re.compile(r"(\.attn|head\.attention)\.(query|key|value)\.")
_STACKS = {".attn": ".attn.qkv.", "head.attention": "head.attention.in_proj_"}
_FROM_TORCH = {4: (2, 3, 1, 0), 2: (1, 0)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractorInfo:
    """What `pretrain` stores beside its weights.

    Attributes:
      model_type: The architecture.
      width: The channels of its first stage.
      image_size: The image side that it was trained at.
      data_sketch: Hashes of the pretraining images, to recognise them in private data.
    """

    model_type: str
    width: int
    image_size: int
    data_sketch: Sketch


def downloaded(repository: str, name: str = FILE_NAME) -> Path:
    """Returns the local path of a Hugging Face repository's file. A cached one needs no network.

    A repository in `REVISIONS` is fetched at that commit. Of any other, the copy that was fetched
    first is kept, so that a later upload does not change the weights under a run.
    """
    import huggingface_hub

    revision = REVISIONS.get(repository)
    of_main = huggingface_hub.try_to_load_from_cache(repository, name)
    if isinstance(of_main, str) and not revision:
        return Path(of_main)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        if isinstance(of_main, str):
            log.warning(
                "Cannot fetch %s at %s. Using the cached %s.", repository, revision, of_main
            )
            return Path(of_main)
        url = huggingface_hub.hf_hub_url(repository, name, revision=revision)
        raise InputError(
            f"Cannot download {url}: {' '.join(str(error).split())}\n"
            "For a private or gated model, log in with `hf auth login`. Or pass a folder with its "
            f"configs and {FILE_NAME}, as `save_pretrained` writes, as --restore_model_path."
        ) from None


def located(path: str) -> Path:
    """Returns the file that --restore_model_path names: itself, or a folder's weights."""
    file = Path(path).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"--restore_model_path: there is no file {file}.")
    return file


def _opened(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, "numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}). If it is a download, delete it "
            "and fetch it again."
        ) from None


def extractor_info(path: Path) -> ExtractorInfo | None:
    """Returns what `pretrain` stored in a weights file, or None if it did not write the file."""
    file = _opened(path)
    stored = json.loads((file.metadata() or {}).get(_EXTRACTOR_KEY, "null"))
    if not stored:
        return None
    version = stored.pop("format_version")
    if version > _EXTRACTOR_VERSION:
        raise InputError(f"{path} was written by a newer filmfed. Upgrade to read it.")
    stored = migrations.migrated_extractor(version, stored)
    hashes = stored.pop("hashes") if "hashes" in stored else file.get_tensor(_HASHES)
    sketch = Sketch(hashes, stored.pop("hashes_are_a_sample"))
    return ExtractorInfo(**stored, data_sketch=sketch)


def write_extractor(path: Path, weights: Mapping[str, np.ndarray], info: ExtractorInfo) -> None:
    """Writes a pretrained backbone's weights in PyTorch's layout, and `info` with them."""
    tensors = {
        name: np.ascontiguousarray(
            value.transpose(np.argsort(_FROM_TORCH.get(value.ndim, range(value.ndim))))
        )
        for name, value in weights.items()
    }
    stored = {"format_version": _EXTRACTOR_VERSION, **vars(info)}
    sketch = stored.pop("data_sketch")
    header = {_EXTRACTOR_KEY: json.dumps(stored | {"hashes_are_a_sample": sketch.is_sample})}
    content = safetensors.numpy.save(tensors | {_HASHES: sketch.hashes}, header)
    write_atomically(path, content, shared=True)


class WeightFile(Mapping[str, np.ndarray]):
    """The weights that an architecture needs, read one at a time to keep memory low.

    `stored_name` gives the file's name for a weight, where that differs from the architecture's.
    """

    def __init__(
        self,
        path: Path,
        shapes: Mapping[str, tuple[int, ...]],
        model_type: str,
        stored_name: Callable[[str], str] = str,
    ) -> None:
        self._stored_name = stored_name
        self._path = path
        self._shapes = shapes
        self._model_type = model_type

    def __getitem__(self, name: str) -> np.ndarray:
        file, shape = _opened(self._path), self._shapes[name]
        stored_name = _FUSED.sub(lambda part: _STACKS[part[1]], self._stored_name(name))
        keys = {name, *(prefix + stored_name for prefix in _PREFIXES)}
        keys.intersection_update(file.keys())
        mismatch = f"{self._path} does not fit --model_type={self._model_type}"
        if not keys:
            raise InputError(f"{mismatch}: it has no {name}.")
        value = file.get_tensor(min(keys))
        if name not in keys and (part := _FUSED.search(name)):
            value = np.array_split(value, 3)[("query", "key", "value").index(part[2])]
        value = value.transpose(_FROM_TORCH.get(value.ndim, range(value.ndim)))
        if value.shape != shape:
            raise InputError(f"{mismatch}: {name} has shape {value.shape}, not {shape}.")
        return np.ascontiguousarray(value, np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)
