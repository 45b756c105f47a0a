"""Random access to the `tf.train.Example` records of uncompressed TFRecord files."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError
from PIL import Image

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import digest, digest_files
from filmfed.imagesets.dataset import Images
from filmfed.imagesets.storage.image_files import decode

_Label = TypeVar("_Label")
_HEADER_BYTES = 12  # The length, and a checksum of it.
_FOOTER_BYTES = 4


class Record:
    """Holds the features of one serialized `tf.train.Example`. Messages call it `where`."""

    def __init__(self, serialized: bytes, where: str) -> None:
        from filmfed.backend import tf

        self.where = where
        try:
            self._features = tf.train.Example.FromString(serialized).features.feature
        except (DecodeError, TypeError):
            raise InputError(f"{where} is damaged: it is not a tf.train.Example.") from None

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def values(self, key: str) -> Sequence[Any]:
        """Returns all the values of the feature `key`, which the record must have."""
        if key not in self._features:
            held = ", ".join(sorted(self._features)) or "nothing"
            raise InputError(f"{self.where} has no feature {key}. It holds: {held}.")
        kind = self._features[key].WhichOneof("kind")
        return getattr(self._features[key], kind).value[:] if kind else []

    def value(self, key: str) -> Any:
        """Returns the value of the feature `key`, which must have exactly one."""
        values = self.values(key)
        if len(values) != 1:
            raise InputError(f"{self.where} has {len(values)} values of {key}, not one.")
        return values[0]


def scan(
    paths: Sequence[str], label_of: Callable[[Record], _Label]
) -> tuple[np.ndarray, list[_Label]]:
    """Reads all the files once, and returns where each record is and what `label_of` gives for it.

    The places are int64 [records, 3]: the file's index in `paths`, the offset and the length.
    """
    places, labels = [], []
    with progress_bar("Indexing records", len(paths), "file", delay=2, leave=False) as bar:
        for number, path in enumerate(paths):
            for offset, serialized in _records(path):
                places.append((number, offset, len(serialized)))
                labels.append(label_of(Record(serialized, f"{path}@{offset}")))
            bar.update()
    return np.array(places, np.int64).reshape(-1, 3), labels


def _records(path: str) -> Iterator[tuple[int, bytes]]:
    """TensorFlow's reader verifies the checksums. The offsets follow from the lengths."""
    from filmfed.backend import tf

    damaged = InputError(f"{path} is cut short, compressed, damaged, or not a TFRecord file.")
    end = 0
    try:
        size = os.stat(path).st_size
        for serialized in tf.compat.v1.io.tf_record_iterator(os.fsencode(path)):
            yield end + _HEADER_BYTES, serialized
            end += _HEADER_BYTES + len(serialized) + _FOOTER_BYTES
    except tf.errors.DataLossError:
        raise damaged from None
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read {path}: {error.message}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if end != size:
        raise damaged


class RecordImages(Images):
    """Reads the images in the feature `key` at the `places` from `scan`, multiplied by `gain`."""

    def __init__(self, paths: Sequence[str], places: np.ndarray, key: str, gain: int = 1) -> None:
        self._paths, self._places, self._key, self._gain = paths, places, key, gain

    def __len__(self) -> int:
        return len(self._places)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the files, the feature's name and the gain."""
        return digest(digest_files(self._paths), self._key, self._gain)

    @property
    def cache_key(self) -> str:
        """The same, with a stricter digest of the files' state."""
        return digest(digest_files(self._paths, strict=True), self._key, self._gain)

    def name(self, row: int) -> str:
        """Returns the record's file and its offset."""
        number, offset, _ = self._places[row]
        return f"{self._paths[number]}@{offset}"

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields each whole serialized record."""
        return map(self._serialized, rows.tolist())

    def _serialized(self, row: int) -> bytes:
        number, offset, length = self._places[row].tolist()
        try:
            with open(self._paths[number], "rb", buffering=0) as file:
                return os.pread(file.fileno(), length, offset)
        except OSError as error:
            raise InputError(f"Cannot read {self._paths[number]}: {error.strerror}.") from None

    def image(self, row: int) -> Image.Image:
        """Decodes the record's image, and multiplies its pixels by the gain."""
        record = Record(self._serialized(row), self.name(row))
        content = record.value(self._key)
        if not isinstance(content, bytes):
            raise InputError(f"{record.where}: {self._key} is not an encoded image.")
        image = decode(content, record.where)
        return image if self._gain == 1 else image.point(lambda level: level * self._gain)
