"""Data sets held as NumPy arrays: a `.npz` file, or a folder of `.npy` files of the same names."""

import dataclasses
import lzma
import mmap
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from PIL import Image

from filmfed.errors import InputError, suggestion
from filmfed.imagesets.checks import MISSING, checked, some_of
from filmfed.imagesets.compact import as_text
from filmfed.imagesets.dataset import ArrayImages, Dataset, Source, Split
from filmfed.imagesets.labels import SPLIT_NAMES, checked_labels, indexed_dataset
from filmfed.imagesets.readers.annotations import sorted_classes
from filmfed.imagesets.readers.pixel_range import eight_bit
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.cells import items_in
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.image_files import over_white
from filmfed.imagesets.vectors import ArrayVectors, FileVectors, check_finite
from filmfed.memory import require_memory

MAX_UNPACKED_BYTES = 64 * 2**30
_DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
_STREAM = "Use a folder of .npy files, which is streamed."
_SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
_PARTS = {"x": "x", "images": "x", "y": "y", "labels": "y", "client": "client", "writer": "writer"}
_CHANNELS = (1, 3, 4)


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is a `.npz` or `.npy` file, or a folder with training arrays."""
    if path.is_dir():
        return "x_train" in _usual_keys(file.stem for file in path.glob("[!.]*.npy"))
    return path.suffix.lower() in (".npz", ".npy")


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set in the arrays at a path, which are named as for `from_arrays`."""
    return _dataset_of(load_arrays(path), str(path), settings.pixel_max)


def read_unlabelled(path: Path, settings: DataSettings, split: str) -> tuple[Source, np.ndarray]:
    """Returns a source and all its rows: the split's array, or else the training or only one."""
    arrays = load_arrays(path)
    keys = _usual_keys(arrays)
    only = next(iter(arrays)) if len(arrays) == 1 else None
    if not (key := keys.get(f"x_{_SUFFIXES.get(split)}") or keys.get("x_train") or only):
        raise InputError(f"{path} has no x_train. It holds: {', '.join(arrays) or 'nothing'}.")
    source = source_of(arrays[key], f"{path}, {key}", settings.pixel_max)
    return source, np.arange(len(source))


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Returns the arrays at a path by name, and never unpickles.

    The arrays of `.npy` files stay on disk, and a lone one is named x_train.
    """
    try:
        if path.is_dir():
            return {file.stem: open_memmap(file, "r") for file in sorted(path.glob("[!.]*.npy"))}
        if path.suffix.lower() == ".npy":
            return {"x_train": open_memmap(path, "r")}
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB. {_STREAM}"
            )
        require_memory(size, str(path), _STREAM)
        with np.load(path) as members:
            return {key: np.asarray(value) for key, value in members.items()}
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. {_STREAM}") from None
    except _DAMAGE as error:
        if "bject" in str(error) or "pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which only pickle could load. "
                "Save numbers and strings as plain arrays."
            ) from None
        raise InputError(f"{path} is not a readable set of NumPy arrays: {error}") from None


def read_arrays(path: Path, pixel_max: float | None = None) -> Dataset:
    """Returns the checked data set in a `.npz` file or a folder of `.npy` files."""
    return from_arrays(load_arrays(path), str(path), pixel_max=pixel_max)


def from_arrays(
    arrays: Mapping[str, Any],
    origin: str = "The data",
    *,
    pixel_max: float | None = None,
    task: str | None = None,
) -> Dataset:
    """Builds a data set from arrays in memory, named as in a `.npz` file.

    Args:
      arrays: `x_train` holds images [count, height, width], with or without an axis of 1, 3 or 4
        channels, or feature vectors [count, width]. `y_train` holds class indices or names
        [count], or rows of zeros and ones [count, classes]. `client_train` [count] gives each
        example's owner. The same with `val` and `test`, and `class_names`, are optional.
      origin: What messages call the data.
      pixel_max: The value of white in images that are not uint8.
      task: "single_label" or "multi_label". Default: single if every example has one label.
    """
    settings = DataSettings(pixel_max=pixel_max, task=task)
    return checked(_dataset_of(arrays, origin, settings.pixel_max), origin, READER.form, task)


def _usual_keys(keys: Iterable[str]) -> dict[str, str]:
    """Maps our name for each array to the data's, which may be `X_valid` or `train_labels`."""
    found: dict[str, str] = {}
    for key in keys:
        words = re.split(r"[_\s-]+", str(key).lower())
        splits = [_SUFFIXES[SPLIT_NAMES[word]] for word in words[:2] if word in SPLIT_NAMES]
        parts = [_PARTS[word] for word in words[:2] if word in _PARTS]
        if splits and parts and words[2:] in ([], ["coarse"]):
            usual = "_".join([parts[0], splits[0], *words[2:]])
            if usual not in found or usual == key:
                found[usual] = key
    return found


def _dataset_of(given: Mapping[str, Any], origin: str, pixel_max: float | None) -> Dataset:
    keys = _usual_keys(given)
    arrays = {usual: _as_array(given[key], f"{origin}, {key}") for usual, key in keys.items()}
    present = {
        name: suffix
        for name, suffix in _SUFFIXES.items()
        if name == "train" or f"x_{suffix}" in arrays or f"y_{suffix}" in arrays
    }
    left_out = []
    for name, suffix in list(present.items()):
        if name != "train" and f"y_{suffix}" not in arrays:
            left_out.append(f"{keys[f'x_{suffix}']}, which has no labels")
            del present[name]
        elif lacking := [key for key in (f"x_{suffix}", f"y_{suffix}") if key not in arrays]:
            held = ", ".join(map(str, given)) or "nothing"
            raise InputError(f"{origin} has no {lacking[0]}. It holds: {held}.")
    if unused := [str(key) for key in given if key not in (*keys.values(), "class_names")]:
        left_out.append(f"the arrays {some_of(unused)}")

    names = as_text(given["class_names"]).tolist() if "class_names" in given else None
    if arrays["y_train"].dtype.kind in "OSTU":
        texts = {s: _label_names(arrays[f"y_{s}"], f"{origin}, y_{s}") for s in present.values()}
        names = names or sorted_classes(name for each in texts.values() for name in each)
        for suffix, labels in texts.items():
            arrays[f"y_{suffix}"] = _indices(labels, names, f"{origin}, y_{suffix}")
    splits = {name: _split(arrays, suffix, origin, pixel_max) for name, suffix in present.items()}
    dataset = indexed_dataset(splits, names, origin)
    is_declared = dataset.has_declared_classes and ("class_names" in given or dataset.multi_label)
    return dataclasses.replace(dataset, left_out=tuple(left_out), has_declared_classes=is_declared)


def _as_array(values: Any, where: str) -> np.ndarray:
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        return np.array(values, object)  # NumPy would pad every string to the longest.
    try:
        return np.asanyarray(values)
    except ValueError:
        raise InputError(
            f"{where} has entries of several shapes. For those, use files or from_dataframe."
        ) from None


def _label_names(labels: np.ndarray, where: str) -> list[str]:
    """Text is read as a manifest's cells are, but may hold only one label."""
    if labels.ndim == 0 or labels.size != len(labels):
        raise InputError(f"{where} must hold one name per example, or rows of zeros and ones.")
    texts = as_text(labels).tolist()
    names = {}
    for text in dict.fromkeys(texts):
        try:
            items = items_in(text)
        except InputError:
            items = ()
        if len(items) != 1 or text in ("nan", "None", "<NA>"):
            fault = "no label" if text.strip() in MISSING else f"{text!r}, which is not one label"
            raise InputError(f"{where}: example {texts.index(text)} has {fault}.")
        names[text] = items[0]
    return [names[text] for text in texts]


def _indices(labels: list[str], names: list[str], where: str) -> np.ndarray:
    column = {name: index for index, name in enumerate(names)}
    if unknown := set(labels).difference(column):
        label = min(unknown)
        raise InputError(f"{where}: {label!r} is not in class_names.{suggestion(label, names)}")
    return np.array([column[label] for label in labels], np.int64)


def _split(
    arrays: Mapping[str, np.ndarray], suffix: str, origin: str, pixel_max: float | None
) -> Split:
    examples, labels = f"x_{suffix}", f"y_{suffix}"
    source = source_of(arrays[examples], f"{origin}, {examples}", pixel_max)
    owners = f"client_{suffix}" if f"client_{suffix}" in arrays else f"writer_{suffix}"
    coarse = f"y_{suffix}_coarse"
    for key in (labels, owners, coarse):
        if key in arrays and arrays[key].shape[:1] != (len(source),):
            raise InputError(
                f"{origin}: {key} has shape {arrays[key].shape}, "
                f"but {examples} has {len(source)} examples."
            )
    if owners in arrays and arrays[owners].size != len(source):
        raise InputError(f"{origin}: {owners} must hold one client id per example.")
    has_coarse = coarse in arrays and arrays[coarse].size == len(source)
    return Split.whole(
        source,
        checked_labels(arrays[labels], f"{origin}, {labels}"),
        arrays.get(owners),
        np.array(arrays[coarse]).reshape(-1) if has_coarse else None,
    )


def source_of(values: np.ndarray, where: str, pixel_max: float | None) -> Source:
    """Returns a source of images, or of feature vectors if `values` is [count, width].

    Images are [count, height, width], with any channels last or first. `pixel_max` is their value
    of white, and errors call the array `where`.
    """
    if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4 or 0 in values.shape[1:]:
        raise InputError(f"{where} is {values.dtype}{list(values.shape)}: not images or vectors.")
    if values.ndim == 2:
        return _vectors(values, where)
    if values.ndim == 3:
        values = values[..., None]
    elif values.shape[3] not in _CHANNELS:
        if values.shape[1] not in _CHANNELS:
            raise InputError(
                f"{where} has shape {list(values.shape)}. Its second or last axis must hold 1, 3 "
                "or 4 channels."
            )
        values = np.moveaxis(values, 1, 3)
    pixels, white = eight_bit(values, where, pixel_max)
    if pixels.shape[-1] == 4:
        flattened = [np.asarray(over_white(Image.fromarray(image))) for image in pixels]
        pixels = np.array(flattened, np.uint8).reshape(*pixels.shape[:-1], 3)
    return ArrayImages(pixels, white)


def _vectors(values: np.ndarray, where: str) -> Source:
    # A slice of a map keeps the whole map's offset, so it cannot be read from the file.
    is_whole = isinstance(values.base, mmap.mmap) and values.flags.c_contiguous
    vectors: FileVectors | ArrayVectors
    if isinstance(values, np.memmap) and values.filename and is_whole:
        vectors = FileVectors(Path(values.filename), values)
    else:
        vectors = ArrayVectors(values)
    check_finite(vectors, where)
    return vectors


READER = Reader(
    form="arrays",
    read=read,
    recognises=recognises,
    read_unlabelled=read_unlabelled,
    heeds=("pixel_max",),
)
