"""Features on disk, so that a frozen backbone sees each image once, ever.

A file holds one record a row of its source: a checksum, then the features. Rows are filled as
runs ask for them. A row that is absent, torn or cut short fails its checksum and is computed
again, so the file needs no lock, and any number of runs may fill it at once.
"""

import math
import os
import zlib
from collections.abc import Iterator

import numpy as np

from filmfed.files import cache_directory
from filmfed.imagesets.vectors import read_records

_BYTES_A_READ = 2**25


class FeatureCache:
    def __init__(self, key: str, shape: tuple[int, ...]) -> None:
        """`key` must change with the weights, the preprocessing and the data."""
        self.path = cache_directory("features") / f"{key}.v1"
        self._shape = shape
        self._record = np.dtype([("checksum", "<u4"), ("features", "<f4", (math.prod(shape),))])
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """The distinct rows that have no whole record."""
        absent = [np.zeros(0, np.int64)]
        for chunk in self._chunks(np.unique(rows)):
            records = read_records(self.path, chunk, self._record)
            absent.append(chunk[records["checksum"] != _checksums(chunk, records["features"])])
        return np.concatenate(absent)

    def write(self, rows: np.ndarray, features: np.ndarray) -> None:
        records = np.empty(len(rows), self._record)
        records["features"] = features.reshape(len(rows), -1)
        records["checksum"] = _checksums(rows, records["features"])
        with open(self.path, "r+b") as file:
            for row, record in zip(rows.tolist(), records, strict=True):
                file.seek(row * self._record.itemsize)
                file.write(record.tobytes())

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Rows that `missing` has passed, or that were written since."""
        features = np.empty((len(rows), *self._shape), np.float32)
        start = 0
        for chunk in self._chunks(rows):
            values = read_records(self.path, chunk, self._record)["features"]
            features[start : start + len(chunk)] = values.reshape(-1, *self._shape)
            start += len(chunk)
        return features

    def _chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _BYTES_A_READ // self._record.itemsize)
        return (rows[start : start + step] for start in range(0, len(rows), step))


def _checksums(rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Never zero, which is what a hole in the file reads as."""
    pairs = zip(rows.tolist(), features, strict=True)
    return np.array([zlib.crc32(values, row) | 1 for row, values in pairs], np.uint32)
