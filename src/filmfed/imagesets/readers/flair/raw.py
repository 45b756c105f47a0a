"""FLAIR as Apple publishes it: a JSON list of labels beside a folder of JPEG files."""

import collections
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import cache_directory, locked, read_json
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.pixels import FileImages
from filmfed.imagesets.readers.flair.index import build_index, dataset_of, label_key
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.archives import unpack_flat
from filmfed.imagesets.storage.downloads import discarded_if_damaged, fetch
from filmfed.imagesets.storage.index_cache import Index, cached_index

BASE_URL = "https://docs-assets.developer.apple.com/ml-research/datasets/flair/"
ARCHIVE_COUNT = 43
MAX_JSON_BYTES = 2**30
_LABELS = "labels_and_metadata.json"
_IMAGES = "small_images"
_UNFINISHED = ".unfinished_download"


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is FLAIR's labels file, its folder, or a partial download."""
    if path.is_file():
        return path.suffix.lower() == ".json" and (
            path.name == _LABELS or (path.parent / _IMAGES).is_dir()
        )
    return _labels_in(path).is_file() or (path / _UNFINISHED).is_dir()


def read(path: Path | None, settings: DataSettings) -> Dataset:
    """Returns FLAIR from the path or the cache, and first downloads it if the settings allow."""
    path = path or cache_directory("flair")
    folder, labels = (path.parent, path) if path.is_file() else (path, _labels_in(path))
    if not _is_whole(folder, labels):
        if not settings.download:
            raise InputError(
                f"{folder} does not hold all of FLAIR ({_LABELS} and {_IMAGES}/). Add --download "
                "to fetch it there (6 GB), or point --data_path at a copy."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            if not _is_whole(folder, labels):
                _download(folder, labels)
    key = label_key(settings)
    index = cached_index([labels], ("flair json", key), lambda: _index(labels, key))
    prefix = folder / _IMAGES
    paths = [f"{prefix}/{name}.jpg" for name in index["image_ids"].tolist()]
    return dataset_of(FileImages(paths, uses_profiles=False), index)


def _labels_in(folder: Path) -> Path:
    as_served = folder / "labels" / _LABELS
    return as_served if as_served.is_file() else folder / _LABELS


def _is_whole(folder: Path, labels: Path) -> bool:
    return labels.is_file() and (folder / _IMAGES).is_dir() and not (folder / _UNFINISHED).exists()


def _index(path: Path, key: str) -> Index:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is larger than {MAX_JSON_BYTES >> 30} GiB.")
    entries = read_json(path)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} must hold a list with one object per image.")
    partitions, users, image_ids = (
        _identifiers(path, entries, field) for field in ("partition", "user_id", "image_id")
    )
    labels: list[Any] = [entry.get(key) for entry in entries]
    for number, names in enumerate(labels, 1):
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{path}, entry {number}: {key} must be a list of names.")
    for image_id, count in collections.Counter(image_ids).items():
        if count > 1 or "/" in image_id:
            fault = "is listed more than once" if count > 1 else "is not a plain file name"
            raise InputError(f"{path}: the image_id {image_id} {fault}.")
    index = build_index(path, key, partitions, users, labels)
    return {**index, "image_ids": np.array(image_ids)}


def _identifiers(path: Path, entries: list[dict[str, Any]], field: str) -> list[str]:
    values = []
    for number, entry in enumerate(entries, 1):
        value = entry.get(field)
        if type(value) not in (str, int) or not (text := str(value).strip()):
            raise InputError(f"{path}, entry {number}: {field} is missing or is not text.")
        values.append(text)
    return values


def _download(folder: Path, labels: Path) -> None:
    """Fetches, unpacks and deletes one archive at a time, so that little spare disk is needed."""
    remedy = (
        f"Or fetch labels/{_LABELS} and images/small/small_images-00.tar.gz to -42.tar.gz from "
        f"{BASE_URL} elsewhere, unpack them into one folder, and point --data_path at it."
    )
    work = folder / _UNFINISHED
    work.mkdir(exist_ok=True)
    if not labels.is_file():
        fetch(f"{BASE_URL}labels/{_LABELS}", work / _LABELS, remedy)
        with discarded_if_damaged(work / _LABELS):
            _index(work / _LABELS, "labels")
        (work / _LABELS).replace(labels)
    with progress_bar("Downloading FLAIR", ARCHIVE_COUNT, "archive") as bar:
        for number in range(ARCHIVE_COUNT):
            archive, done = work / f"small_images-{number:02}.tar.gz", work / f"{number}.done"
            if not done.exists():
                fetch(f"{BASE_URL}images/small/{archive.name}", archive, remedy)
                with discarded_if_damaged(archive):
                    unpack_flat(archive, folder / _IMAGES)
                done.touch()
            archive.unlink(missing_ok=True)
            bar.update()
    shutil.rmtree(work)


READER = Reader(
    form="FLAIR's download",
    read=read,
    recognises=recognises,
    dataset_names=("flair",),
    heeds=("use_fine_grained_labels",),
    fixed_classes=True,
)
