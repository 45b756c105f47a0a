"""What was computed from each example, kept on disk: its features, or its decoded pixels.

A file holds one record for each row of its source: a checksum, then the values. Rows are filled as
runs ask for them. A row that is absent, torn or cut short fails its checksum and is computed
again, so the file needs no lock, and any number of runs may fill it at once.
"""

import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.vectors import read_records

_BYTES_A_READ = 2**25


class RowCache:
    """A file with an array of one `shape` and `dtype` for each row that has been written."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: type = np.float32) -> None:
        """The file's name must change whenever the values would."""
        self.path, self._shape, self._dtype = path, shape, dtype
        self._record = np.dtype([("checksum", "<u4"), ("values", dtype, (math.prod(shape),))])
        self._create()

    def _create(self) -> None:
        """The cache may be cleared at any time."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))

    def bytes_on_disk(self) -> int:
        """Returns the space that the file takes, in which unwritten rows do not count."""
        return self.path.stat().st_blocks * 512

    def look_up(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values [rows, *shape], and whether each row's are intact and finite."""
        self._create()
        records = read_records(self.path, rows, self._record)
        is_whole = records["checksum"] == _checksums(rows, records["values"])
        if self._dtype is np.float32:
            is_whole &= np.isfinite(records["values"]).all(1)
        return records["values"].reshape(-1, *self._shape), is_whole

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """Returns those of the rows that have no intact record, each once."""
        absent = [np.zeros(0, np.int64)]
        for chunk in self._chunks(np.unique(rows)):
            absent.append(chunk[~self.look_up(chunk)[1]])
        return np.concatenate(absent)

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Stores values [rows, *shape], each with its checksum."""
        records = np.empty(len(rows), self._record)
        records["values"] = values.reshape(len(rows), -1)
        records["checksum"] = _checksums(rows, records["values"])
        self._create()
        with open(self.path, "r+b") as file:
            for row, record in zip(rows.tolist(), records, strict=True):
                file.seek(row * self._record.itemsize)
                file.write(record.tobytes())

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns the values [rows, *shape], or raises an `InputError` if any row is missing."""
        values: np.ndarray = np.empty((len(rows), *self._shape), self._dtype)
        start = 0
        for chunk in self._chunks(rows):
            values[start : start + len(chunk)], is_whole = self.look_up(chunk)
            if not is_whole.all():
                raise InputError(
                    f"The cache file {self.path} was deleted or changed while this run used it. "
                    "Run the same command again."
                )
            start += len(chunk)
        return values

    def _chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _BYTES_A_READ // self._record.itemsize)
        return (rows[start : start + step] for start in range(0, len(rows), step))


def _checksums(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns each row's checksum. It is never zero, which is what a hole in the file reads as."""
    pairs = zip(rows.tolist(), values, strict=True)
    return np.array([zlib.crc32(own, row) | 1 for row, own in pairs], np.uint32)
