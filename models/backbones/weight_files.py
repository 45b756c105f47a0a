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
_EXTRACTOR_KEY = "filmfed"
_EXTRACTOR_VERSION = 2
_HASHES = "filmfed.data_hashes"  # A tensor, since every read of a weight parses the header.
# Checkpoints with a classifier, or with a text encoder, nest the backbone.
_PREFIXES = ("", "vit.", "dinov2.", "resnet.", "bit.", "vision_model.")
_FUSED = re.compile(r"(?<=\.attn\.)(query|key|value)(?=\.)")  # timm stacks the three as `qkv`.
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
    """Returns the local path of a Hugging Face repository's file. A cached one needs no network."""
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, name)
        if isinstance(cached, str):
            return Path(cached)
        if name == FILE_NAME:
            log.info("Downloading the weights of %s.", repository)
        huggingface_hub.logging.set_verbosity_error()
        # The download retries for a long time. This request fails at once without a network.
        url = huggingface_hub.hf_hub_url(repository, name)
        huggingface_hub.get_hf_file_metadata(url, timeout=120)
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except huggingface_hub.errors.RepositoryNotFoundError:
        raise InputError(
            f"Hugging Face has no model {repository} that you may read. Check --model_type."
        ) from None
    except huggingface_hub.errors.EntryNotFoundError:
        raise InputError(
            f"{repository} has no {name}. Save it with `save_pretrained`, its image processor "
            "too, and pass that folder as --restore_model_path."
        ) from None
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        what = "it" if name == FILE_NAME else f"a folder with the configs and {FILE_NAME}"
        raise InputError(
            f"Cannot download {repository} ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/main/{name} "
            f"and pass {what} as --restore_model_path."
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
        stored_name = _FUSED.sub("qkv", self._stored_name(name))
        keys = {name, *(prefix + stored_name for prefix in _PREFIXES)}
        keys.intersection_update(file.keys())
        mismatch = f"{self._path} does not fit --model_type={self._model_type}"
        if not keys:
            raise InputError(f"{mismatch}: it has no {name}.")
        value = file.get_tensor(min(keys))
        if name not in keys and (part := _FUSED.search(name)):
            value = np.array_split(value, 3)[("query", "key", "value").index(part[0])]
        value = value.transpose(_FROM_TORCH.get(value.ndim, range(value.ndim)))
        if value.shape != shape:
            raise InputError(f"{mismatch}: {name} has shape {value.shape}, not {shape}.")
        return np.ascontiguousarray(value, np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)
