"""Data sets held as NumPy arrays: a `.npz` file, or a folder of `.npy` files of the same names."""

import lzma
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages, Dataset, Source, Split
from filmfed.imagesets.labels import check_seen_in_training
from filmfed.imagesets.pixels import over_white
from filmfed.imagesets.vectors import ArrayVectors, FileVectors

MAX_UNPACKED_BYTES = 64 * 2**30
MAX_CLASSES = 100_000
_SUFFIXES = {"train": "train", "validation": "val", "test": "test"}


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Never unpickles. The arrays of a folder stay on disk."""
    try:
        if path.is_dir():
            return {file.stem: np.load(file, mmap_mode="r") for file in path.glob("[!.]*.npy")}
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_UNPACKED_BYTES:
            with np.load(path) as members:
                return dict(members)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        if "bject" in str(error) or "pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which only pickle could load. "
                "Save numbers and strings as plain arrays."
            ) from None
        raise InputError(f"{path} is not a readable set of NumPy arrays: {error}") from None
    raise InputError(
        f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB. "
        "Use a folder of .npy files, which is streamed."
    )


def read_arrays(path: Path) -> Dataset:
    return from_arrays(load_arrays(path), str(path))


def from_arrays(arrays: Mapping[str, np.ndarray], origin: str = "The data") -> Dataset:
    """Builds a data set from `x_train`, `y_train` and the other arrays of the `.npz` layout."""
    splits = {
        name: _split(arrays, suffix, origin)
        for name, suffix in _SUFFIXES.items()
        if name == "train" or f"x_{suffix}" in arrays or f"y_{suffix}" in arrays
    }
    train = splits["train"]
    for name, split in splits.items():
        if _layout(split) != _layout(train):
            raise InputError(f"{origin}: the {name} arrays have another shape than the train ones.")
    count = train.labels.shape[1] if train.labels.ndim == 2 else train.labels.max(initial=0) + 1
    if count > MAX_CLASSES:
        raise InputError(f"{origin}: y_train implies more than {MAX_CLASSES:,} classes.")
    names = list(np.asarray(arrays.get("class_names", np.arange(count))).astype(str).reshape(-1))
    if len(names) < count or (train.labels.ndim == 2 and len(names) != count):
        raise InputError(f"{origin} has {len(names)} class_names for {count} classes.")
    if train.labels.ndim == 1:
        seen = set(np.unique(train.labels).tolist())
        for name, split in splits.items():
            where = f"{origin}, y_{_SUFFIXES[name]}"
            check_seen_in_training(np.unique(split.labels).tolist(), seen, where)
    return Dataset.from_splits(splits, names)


def _layout(split: Split) -> tuple[object, ...]:
    return split.labels.shape[1:], getattr(split.source, "width", None)


def _split(arrays: Mapping[str, np.ndarray], suffix: str, origin: str) -> Split:
    examples, labels = f"x_{suffix}", f"y_{suffix}"
    for key in (examples, labels):
        if key not in arrays:
            raise InputError(f"{origin} has no {key}. It holds: {', '.join(arrays) or 'nothing'}.")
    source = source_of(arrays[examples], f"{origin}, {examples}")
    owners = f"client_{suffix}" if f"client_{suffix}" in arrays else f"writer_{suffix}"
    coarse = f"y_{suffix}_coarse"
    for key in (labels, owners, coarse):
        if key in arrays and np.shape(arrays[key])[:1] != (len(source),):
            raise InputError(
                f"{origin}: {key} has shape {np.shape(arrays[key])}, "
                f"but {examples} has {len(source)} examples."
            )
    return Split.whole(
        source,
        _labels(np.array(arrays[labels]), f"{origin}, {labels}"),
        np.reshape(arrays[owners], -1) if owners in arrays else None,
        np.array(arrays[coarse]) if np.ndim(arrays.get(coarse, 0)) == 1 else None,
    )


def _labels(labels: np.ndarray, where: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:  # Keras's own data sets come as a column.
        labels = labels[:, 0]
    if labels.dtype.kind in "biuf":
        if labels.ndim == 1 and np.all(np.isfinite(labels) & (labels >= 0) & (labels % 1 == 0)):
            return labels.astype(np.int64)
        if labels.ndim == 2 and np.isin(labels, (0, 1)).all():
            return labels.astype(np.uint8)
    raise InputError(f"{where} must hold class indices from 0, or rows of zeros and ones.")


def source_of(values: np.ndarray, where: str) -> Source:
    """Images from [count, height, width, channels], or feature vectors from [count, width]."""
    if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4 or 0 in values.shape[1:]:
        raise InputError(f"{where} is {values.dtype}{list(values.shape)}: not images or vectors.")
    if values.ndim == 2:
        if isinstance(values, np.memmap) and values.filename and values.flags.c_contiguous:
            return FileVectors(Path(values.filename), values)
        if not np.isfinite(values).all():
            raise InputError(f"{where} holds NaN or infinite values.")
        return ArrayVectors(values)
    pixels = _eight_bit(values[..., None] if values.ndim == 3 else values, where)
    if pixels.shape[-1] == 4:
        pixels = np.stack([np.asarray(over_white(Image.fromarray(image))) for image in pixels])
    if pixels.shape[-1] not in (1, 3):
        raise InputError(
            f"{where} has shape {list(values.shape)}. The last axis must hold 1, 3 or 4 channels."
        )
    return ArrayImages(pixels)


def _eight_bit(values: np.ndarray, where: str) -> np.ndarray:
    if values.dtype == np.uint8 or not values.size:
        return values.astype(np.uint8, copy=False)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= 1:
        log.info("%s: reading pixels from 0 to 1 as 0 to 255.", where)
        return np.rint(values * 255.0).astype(np.uint8)
    if low >= 0 and high <= 255 and not np.any(values % 1):
        return values.astype(np.uint8)
    if values.dtype == np.uint16:
        log.info("%s: reading 16-bit pixels as 8-bit.", where)
        return np.rint(values / 257).astype(np.uint8)
    raise InputError(
        f"{where} runs from {low:g} to {high:g}, so its pixel range is unclear. "
        "Save it as uint8, or as floats from 0 to 1, without normalisation."
    )
