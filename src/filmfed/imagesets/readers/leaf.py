"""FEMNIST in the JSON files of LEAF (Caldas et al., 2018), which list each user's examples."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.imagesets.compact import as_text
from filmfed.imagesets.dataset import ArrayImages, Dataset, Split
from filmfed.imagesets.labels import SPLIT_NAMES, checked_labels, indexed_dataset, split_in
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.memory import require_memory

MAX_FILE_BYTES = 2**30
_SIDE = 28
_OPENING = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{\s*"(users|num_samples|user_data|hierarchies)"\s*:\s*[\[{]'
)
_DIVIDE = "Divide its users among several files."
_NOT_FEMNIST = (
    f"x must hold images of {_SIDE**2} numbers each, and y a class index for each. Of LEAF's sets, "
    "only FEMNIST is read: the others hold text, vectors or the names of files."
)


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is one of LEAF's files, or a folder that LEAF has filled."""
    return bool(_files_by_split(path))


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the data set of 28 × 28 grey images at a path, with LEAF's users as its clients."""
    files = _files_by_split(path)
    for file in (file for each in files.values() for file in each):
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{file} is larger than {MAX_FILE_BYTES >> 30} GiB. {_DIVIDE}")
        require_memory(2 * size, str(file), _DIVIDE)  # It is held as bytes, and as text.
    white = settings.pixel_max or 1.0  # Never read off the images, so that none scales another.
    splits = {name: _split(each, white) for name, each in files.items()}
    return indexed_dataset(splits, None, str(path))


def _files_by_split(path: Path) -> dict[str, list[Path]]:
    """LEAF leaves its unsplit files beside the splits, so those count only if there are none."""
    if not path.is_dir():
        return {"train": [path]} if _is_leaf(path) else {}
    for folder in (path, path / "data"):
        splits: dict[str, list[Path]] = {}
        for inner in sorted(folder.glob("*/")):
            if (split := SPLIT_NAMES.get(inner.name.lower())) and (files := _files_in(inner)):
                splits.setdefault(split, []).extend(files)
        if "train" in splits:
            return splits
        if files := _files_in(folder / "all_data") or _files_in(folder):
            return _by_their_names(files)
    return {}


def _files_in(folder: Path) -> list[Path]:
    """If one JSON file is LEAF's, all count, so that a damaged one is reported and not skipped."""
    files = sorted(folder.glob("[!.]*.json"))
    return files if any(map(_is_leaf, files)) else []


def _is_leaf(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with open(path, "rb") as file:
        return bool(_OPENING.match(file.read(256)))


def _by_their_names(files: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for file in files:
        found = split_in(file.stem)
        splits.setdefault(found[0] if found else "", []).append(file)
    if len(splits) == 1:
        return {"train": files}
    if "" in splits or "train" not in splits:
        raise InputError(
            f"The names of the files in {files[0].parent} do not say which are for training. "
            "Move them into folders called train and test."
        )
    return splits


def _split(files: list[Path], white: float) -> Split:
    parts = []
    with progress_bar("Reading LEAF's files", len(files), "file", delay=2, leave=False) as bar:
        for file in files:
            build = functools.partial(_arrays_in, file, white)
            parts.append(cached_index([file], ("LEAF", white), build))
            bar.update()
    pixels, labels = (np.concatenate([part[key] for part in parts]) for key in ("pixels", "labels"))
    ids = as_text([user for part in parts for user in json.loads(part["users"].item())])
    clients = np.repeat(ids.astype(object), np.concatenate([part["counts"] for part in parts]))
    return Split.whole(ArrayImages(pixels, white), labels, clients)


def _arrays_in(file: Path, white: float) -> Index:
    try:
        content = json.loads(file.read_bytes(), object_hook=functools.partial(_packed, white))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as JSON: {error}") from None
    except MemoryError:
        raise InputError(f"{file} does not fit in memory. {_DIVIDE}") from None
    users = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(users, dict):
        raise InputError(f"{file} has no user_data, so it is not one of LEAF's files.")
    pixels, labels = [np.zeros((0, _SIDE, _SIDE, 1), np.uint8)], [np.zeros(0, np.int64)]
    for user, examples in users.items():
        where = f"{file}, user {user!r}"
        if not isinstance(examples, tuple):
            fault = examples if isinstance(examples, InputError) else _NOT_FEMNIST
            raise InputError(f"{where}: {fault}")
        pixels.append(examples[0])
        labels.append(checked_labels(examples[1], f"{where}: y"))
    return {
        "pixels": np.concatenate(pixels),
        "labels": np.concatenate(labels),
        "users": np.array(json.dumps(list(users))),
        "counts": np.array([len(each) for each in labels[1:]], np.int64),
    }


def _packed(white: float, entries: dict[str, Any]) -> Any:
    """Turns one user's lists into pixels and labels as soon as they are parsed.

    A whole file's pixels would take 32 times the memory as Python floats. The parser does not say
    whose lists these are, so an error is returned for the caller to raise.
    """
    x, y = entries.get("x"), entries.get("y")
    if not (isinstance(x, list) and isinstance(y, list)):
        return entries
    try:
        values, labels = np.array(x, np.float64), np.array(y, np.float64)
    except (TypeError, ValueError, OverflowError):
        return InputError(_NOT_FEMNIST)
    if labels.shape != (len(x),) or (x and values.shape[1:] != (_SIDE**2,)):
        return InputError(_NOT_FEMNIST)
    if not np.all((values >= 0) & (values <= white)):
        return InputError(
            f"the pixels run from {values.min():g} to {values.max():g}, and not from 0 to "
            f"{white:g}. Save them without normalisation, or give the value of white as "
            "--pixel_max."
        )
    return np.rint(values * (255 / white)).astype(np.uint8).reshape(-1, _SIDE, _SIDE, 1), labels


READER = Reader(form="LEAF's JSON", read=read, recognises=recognises, heeds=("pixel_max",))
