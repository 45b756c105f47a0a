"""FLAIR as one HDF5 file in Apple's layout or in pfl's, with a group a user or an image."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import digest_files
from filmfed.imagesets.dataset import Dataset, Images
from filmfed.imagesets.readers.flair.index import (
    build_index,
    dataset_of,
    is_partition,
    label_key,
    names_by_index,
)
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.index_cache import Index, cached_index

_DAMAGE = (OSError, KeyError, ValueError, TypeError, IndexError, AttributeError, RuntimeError)
_LONE = -1  # The position of an image that has a group to itself.


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is an HDF5 file, or a folder with exactly one."""
    return len(_files(path)) == 1


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns FLAIR from its HDF5 file, in which the images stay."""
    (file,) = _files(path)
    key = label_key(settings)
    index = cached_index([file], ("flair hdf5", key), lambda: _index(file, key))
    return dataset_of(_Hdf5Images(file, index["groups"], index["places"]), index)


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return list(path.glob("[!.]*.hdf5"))
    return [path] if path.suffix.lower() in (".hdf5", ".h5") else []


def _open(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)  # Locks fail on many network file systems.


def _index(path: Path, key: str) -> Index:
    groups: list[str] = []
    places: list[tuple[int, int]] = []
    labels: list[list[str]] = []
    owners: list[str] = []
    where = str(path)
    try:
        with _open(path) as file:
            vocabulary, names = _vocabulary(file, key, where)
            for partition in filter(is_partition, file):
                groups += [f"{partition}/{user}" for user in file[partition]]
            with progress_bar("Indexing FLAIR", len(groups), "user", delay=2, leave=False) as bar:
                for number, group in enumerate(groups):
                    where = f"{path}, {group},"
                    members = file[group]
                    if "image" in members:  # Written with --not_group_data_by_user.
                        _check_pixels(members["image"].dtype, members["image"].shape)
                        owners.append(members["user_id"][()].decode())
                        places.append((number, _LONE))
                        labels.append(_split_names(members[key][()]))
                    else:
                        of_user = _label_names(members, key, names)
                        owners.append(group.partition("/")[2])
                        places += [(number, position) for position in range(len(of_user))]
                        labels += of_user
                    bar.update()
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{where} is not FLAIR in Apple's or pfl's HDF5 layout: {error}") from None
    partitions = [groups[number].partition("/")[0] for number, _ in places]
    users = [owners[number] for number, _ in places]
    index = build_index(path, key, partitions, users, labels, vocabulary)
    return {**index, "groups": np.array(groups), "places": np.array(places)}


def _vocabulary(file: Any, key: str, where: str) -> tuple[list[str], dict[int, str] | None]:
    """The declared labels, and for pfl's layout the name of each index."""
    stem = f"metadata/{key.removesuffix('s')}"
    if f"{stem}_mapping" not in file:
        return list(json.loads(file[f"{stem}_counter"][()])), None
    mapping = json.loads(file[f"{stem}_mapping"][()])
    return list(mapping), names_by_index(mapping, f"{where}: {stem}_mapping")


def _check_pixels(dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if dtype != np.uint8 or shape[2:] != (3,):
        raise ValueError(f"its images are {dtype}{list(shape)}, not 8-bit RGB")


def _split_names(joined: bytes) -> list[str]:
    return list(filter(None, joined.decode().split("|")))


def _label_names(group: Any, key: str, names: dict[int, str] | None) -> list[list[str]]:
    images = group["images"]
    _check_pixels(images.dtype, images.shape[1:])
    if names is None:
        labels = list(map(_split_names, group[key][()]))
        if len(labels) != len(images):
            raise ValueError(f"it has {len(images)} images and {len(labels)} {key}")
        return labels
    labels = [[] for _ in range(len(images))]
    rows, columns = (group[f"{key}_{axis}"][()].tolist() for axis in ("row", "col"))
    for row, column in zip(rows, columns, strict=True):
        labels[row].append(names[column])
    return labels


class _Hdf5Images(Images):
    def __init__(self, path: Path, groups: np.ndarray, places: np.ndarray) -> None:
        self._path, self._groups, self._places = path, groups, places

    def __len__(self) -> int:
        return len(self._places)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest_files([self._path])

    @property
    def cache_key(self) -> str:
        return digest_files([self._path], strict=True)

    @functools.cached_property
    def _file(self) -> Any:
        return _open(self._path)  # h5py takes its own lock around every call.

    def name(self, row: int) -> str:
        group, position = self._places[row]
        name = f"{self._path}/{self._groups[group]}"
        return name if position == _LONE else f"{name}/{position}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_file"}

    def image(self, row: int) -> Image.Image:
        group, position = self._places[row]
        try:
            members = self._file[self._groups[group]]
            pixels = members["image"][()] if position == _LONE else members["images"][position]
            return Image.fromarray(pixels)
        except _DAMAGE as error:
            raise InputError(f"{self.name(row)} is not a readable image: {error}") from None


READER = Reader(
    form="FLAIR's HDF5 file",
    read=read,
    recognises=recognises,
    heeds=("use_fine_grained_labels",),
    fixed_classes=True,
)
