"""Feature vectors in memory, or streamed from a file too large for it."""

import functools
import os
from pathlib import Path

import numpy as np

from filmfed.errors import InputError
from filmfed.files import digest, digest_files
from filmfed.imagesets.compact import row_blocks
from filmfed.imagesets.dataset import Vectors
from filmfed.imagesets.storage.index_cache import Index, cached_index


class ArrayVectors(Vectors):
    """Holds feature vectors in memory, as float32 [count, width]."""

    def __init__(self, values: np.ndarray) -> None:
        with np.errstate(over="ignore"):  # `check_finite` reports it.
            self._values = values.astype(np.float32, copy=False)
        self.width = values.shape[1]

    def __len__(self) -> int:
        return len(self._values)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all the values."""
        return digest(self._values)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns the vectors at these rows from memory."""
        return self._values[rows]


def read_records(path: Path, rows: np.ndarray, record: np.dtype, offset: int = 0) -> np.ndarray:
    """Returns the records at `rows` of a file, which have the type `record` from byte `offset` on.

    What lies past the end of the file reads as zeros.

    A memory map would be shorter, but every page it touches would count as resident memory.
    """
    buffer = np.zeros((len(rows), record.itemsize), np.uint8)
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        if hasattr(os, "posix_fadvise"):  # Lets the disk fetch all the records at once.
            for start in (offset + rows.astype(np.int64) * record.itemsize).tolist():
                os.posix_fadvise(descriptor, start, record.itemsize, os.POSIX_FADV_WILLNEED)
        for target, row in zip(buffer, rows.tolist(), strict=True):
            os.preadv(descriptor, [target.data], offset + row * record.itemsize)
    return np.frombuffer(buffer, record, len(rows))


class FileVectors(Vectors):
    """Reads the rows of a C-ordered `.npy` matrix on demand. `layout` is a memory map of it."""

    def __init__(self, path: Path, layout: np.memmap) -> None:
        self._path = path
        self._count, self.width = layout.shape
        self._record = np.dtype((layout.dtype, (self.width,)))
        self._offset = layout.offset

    def __len__(self) -> int:
        return self._count

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the file."""
        return digest_files([self._path])

    @property
    def cache_key(self) -> str:
        """A stricter digest of the file's state."""
        return digest_files([self._path], strict=True)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Reads the vectors at these rows from disk."""
        values = read_records(self._path, rows, self._record, self._offset)
        return values.astype(np.float32, copy=False)


def check_finite(vectors: ArrayVectors | FileVectors, where: str) -> None:
    """Refuses what float32 holds as NaN or infinity. A file is read again only if it changes."""

    def scan() -> Index:
        rows = np.arange(len(vectors))
        for block in row_blocks((len(vectors), vectors.width)):
            with np.errstate(over="ignore"):
                is_finite = np.isfinite(vectors.read(rows[block])).all(1)
            if not is_finite.all():
                first = block.start + is_finite.argmin()
                raise InputError(f"{where} holds NaN or infinite values, first in example {first}.")
        return {}

    if isinstance(vectors, FileVectors):
        cached_index([], ("finite", vectors.cache_key), scan)
    else:
        scan()
