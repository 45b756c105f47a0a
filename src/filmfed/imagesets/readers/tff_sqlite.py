"""TFF's federated CIFAR-100 and EMNIST, from its SQLite files."""

import contextlib
import dataclasses
import functools
import math
import sqlite3
import string
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import cache_directory, digest, digest_files, locked
from filmfed.imagesets.dataset import Dataset, Images, Split
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.archives import unpack_lzma
from filmfed.imagesets.storage.downloads import discarded_if_damaged, fetch
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.imagesets.storage.tfrecords import Record

BASE_URL = "https://storage.googleapis.com/tff-datasets-public/"
# TFF publishes no hashes. This one is from Google's FedJAX, which checks the same download.
SHA256 = {
    "cifar100.sqlite.lzma": "23d3916c9caa33395737ee560cc7cb77bbd05fc7b73647ee7be3a7e764172939"
}


@dataclasses.dataclass(frozen=True)
class _Layout:
    file_name: str
    split_prefix: str
    class_names: tuple[str, ...]
    feature: str = "pixels"
    shape: tuple[int, ...] = (28, 28)
    white: int = 1


_CHARACTERS = tuple(string.digits + string.ascii_uppercase + string.ascii_lowercase)
LAYOUTS = {
    "fed_cifar100": _Layout(
        "cifar100.sqlite", "", tuple(map(str, range(100))), "image", (32, 32, 3), white=255
    ),
    "emnist": _Layout("emnist_all.sqlite", "all_", _CHARACTERS),
    "emnist_digits": _Layout("emnist_all.sqlite", "digits_only_", _CHARACTERS[:10]),
}


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is a SQLite file, or a folder that holds one of TFF's."""
    if path.is_file():
        return path.name.lower().endswith((".sqlite", ".sqlite.lzma"))
    return bool(_files_in(path, name))


def read(path: Path | None, settings: DataSettings) -> Dataset:
    """Returns the set with its clients.

    It fetches a missing one, if it has no path or may download.
    """
    database = _database(path, settings)
    layout = _layout_of(database, settings.dataset_name)
    splits = {}
    for name in ("train", "test"):
        stored = layout.split_prefix + name
        build = functools.partial(_index, database, stored, len(layout.class_names))
        index = cached_index([database], ("tff", stored), build)
        splits[name] = Split.whole(
            _SqliteImages(database, layout, stored, index["row_ids"]),
            index["labels"],
            index["clients"],
            index.get("coarse_labels"),
        )
    return Dataset.from_splits(splits, layout.class_names)


def _files_in(folder: Path, name: str | None) -> list[Path]:
    layouts = [layout for known, layout in LAYOUTS.items() if name in (known, None)]
    return sorted(filter(Path.is_file, {folder / layout.file_name for layout in layouts}))


def _database(path: Path | None, settings: DataSettings) -> Path:
    if path and path.is_file():
        return _unpacked(path) if path.suffix.lower() == ".lzma" else path
    folder = path or cache_directory("tff")
    found = _files_in(folder, settings.dataset_name)
    if len(found) > 1:
        raise InputError(f"{folder} holds several sets. Choose one with --dataset_name.")
    if found:
        return found[0]
    database = folder / LAYOUTS[str(settings.dataset_name)].file_name
    if path and not settings.download:
        raise InputError(f"There is no {database}. Add --download to fetch it there.")
    folder.mkdir(parents=True, exist_ok=True)
    archive = database.with_name(f"{database.name}.lzma")
    with locked(folder / ".lock"):
        if not database.exists():
            remedy = "Or fetch that file elsewhere, and point --data_path at it."
            fetch(BASE_URL + archive.name, archive, remedy, SHA256.get(archive.name))
            with discarded_if_damaged(archive):
                unpack_lzma(archive, database)
            archive.unlink()
    return database


def _unpacked(archive: Path) -> Path:
    database = cache_directory("tff") / f"{digest_files([archive])}.sqlite"
    with locked(database.parent / ".lock"):
        if not database.exists():
            unpack_lzma(archive, database)
    return database


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
        with contextlib.closing(connection):
            yield connection
    except sqlite3.Error as error:
        raise _not_whole(path, str(error)) from None


def _not_whole(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is cut short, or is not one of TFF's data files: {cause}. "
        "Delete it and download it again."
    )


def _layout_of(path: Path, name: str | None) -> _Layout:
    with _connected(path) as connection:
        stored = {row[0] for row in connection.execute("SELECT split_name FROM client_metadata")}
        (pages,) = connection.execute("PRAGMA page_count").fetchone()
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    if path.stat().st_size < pages * page_size:  # SQLite pads a short last page with zeros.
        raise _not_whole(path, "its last page is incomplete")
    for layout in [LAYOUTS[name]] if name in LAYOUTS else LAYOUTS.values():
        if f"{layout.split_prefix}train" in stored:
            return layout
    raise InputError(
        f"{path} does not hold {name if name in LAYOUTS else 'CIFAR-100 or EMNIST'}. "
        f"Its splits are: {', '.join(sorted(map(str, stored))) or 'none'}."
    )


def _index(path: Path, split: str, num_classes: int) -> Index:
    row_ids, clients, labels, coarse = [], [], [], []
    count = "SELECT total(num_examples) FROM client_metadata WHERE split_name = ?"
    examples = "SELECT rowid, client_id, serialized_example_proto FROM examples NOT INDEXED"
    with _connected(path) as connection:
        expected = int(connection.execute(count, [split]).fetchone()[0])
        with progress_bar(f"Indexing {split}", expected, "image", delay=2, leave=False) as bar:
            for row_id, client, proto in connection.execute(
                f"{examples} WHERE split_name = ?", [split]
            ):
                record = Record(proto, f"{path}@{row_id}")
                label = record.value("label")
                if label not in range(num_classes):
                    raise InputError(f"{record.where}: {label} is not one of {num_classes} labels.")
                row_ids.append(row_id)
                clients.append(client)
                labels.append(label)
                if "coarse_label" in record:
                    coarse.append(record.value("coarse_label"))
                bar.update()
    if len(labels) != expected:
        raise _not_whole(path, f"{split} has {len(labels):,} of its {expected:,} examples")
    index = {
        "row_ids": np.array(row_ids, np.int64),
        "clients": np.array(clients, str),
        "labels": np.array(labels, np.int64),
    }
    return {**index, "coarse_labels": np.array(coarse)} if len(coarse) == expected else index


class _SqliteImages(Images):
    def __init__(self, path: Path, layout: _Layout, split: str, row_ids: np.ndarray) -> None:
        self._path, self._layout, self._row_ids = path, layout, row_ids
        self._fingerprint = f"{digest_files([path])}-{split}"
        self.common_size = layout.shape[1], layout.shape[0]

    def __len__(self) -> int:
        return len(self._row_ids)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def cache_key(self) -> str:
        return digest(self._fingerprint, digest_files([self._path], strict=True))

    def name(self, row: int) -> str:
        return f"{self._path}@{self._row_ids[row]}"

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        query = "SELECT serialized_example_proto FROM examples WHERE rowid = ?"
        with _connected(self._path) as connection:  # Threads cannot share one, and it is cheap.
            for row_id in self._row_ids[rows].tolist():
                yield connection.execute(query, [row_id]).fetchone()[0]

    def image(self, row: int) -> Image.Image:
        (proto,) = self.contents(np.array([row]))
        layout = self._layout
        values = np.array(Record(proto, self.name(row)).values(layout.feature), np.float32)
        in_range = (values >= 0) & (values <= layout.white)
        if len(values) != math.prod(layout.shape) or not in_range.all():
            raise InputError(
                f"{self.name(row)} is not a {list(layout.shape)} image from 0 to {layout.white}."
            )
        pixels = np.rint(values * (255 / layout.white)).astype(np.uint8)
        return Image.fromarray(pixels.reshape(layout.shape)).convert("RGB")


READER = Reader(
    form="TFF's SQLite file",
    read=read,
    recognises=recognises,
    dataset_names=LAYOUTS,
    fixed_classes=True,
)
