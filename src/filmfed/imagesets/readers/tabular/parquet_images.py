"""Random access to the image files in a Parquet column, through an unpacked copy in the cache.

Parquet can only be read a group of rows at a time, which would be slow for a client's few images.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import PARTIAL_SUFFIX, cache_directory, digest, digest_files, locked
from filmfed.imagesets.pixels import EncodedImages
from filmfed.imagesets.storage.tables import parquet_file

_ROWS_A_BATCH = 64


def image_columns(path: Path) -> list[str]:
    """Returns a file's columns of Hugging Face's images, or else its columns of plain bytes."""
    from pyarrow import types

    with parquet_file(path) as file:
        schema = file.schema_arrow
    pairs = [f.name for f in schema if types.is_struct(f.type) and "bytes" in f.type.names]
    binary = [f.name for f in schema if types.is_binary(f.type) or types.is_large_binary(f.type)]
    return pairs or binary


class ParquetImages(EncodedImages):
    """Reads the images in a `column` of some Parquet files, from a copy in the cache.

    The copy holds the image files one after another, and then the offsets of their boundaries.
    """

    def __init__(self, files: Sequence[Path], column: str, pixel_max: float | None) -> None:
        self._files, self._column, self.pixel_max = files, column, pixel_max
        counts = []
        for file in files:
            with parquet_file(file) as opened:
                counts.append(opened.metadata.num_rows)
        self._starts = np.cumsum([0, *counts])
        self._key = digest(digest_files(files, strict=True), column)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the files, the column, and how the images are decoded."""
        return digest(digest_files(self._files), self._column, self.pixel_max, self.uses_profiles)

    @property
    def cache_key(self) -> str:
        """The same, with a stricter digest of the files' state."""
        return digest(self._key, self.pixel_max, self.uses_profiles)

    def name(self, row: int) -> str:
        """Returns the image's Parquet file and its row there, counted from 1."""
        number = int(np.searchsorted(self._starts, row, "right")) - 1
        return f"{self._files[number]}, row {row - self._starts[number] + 1}"

    def encoded(self, row: int) -> bytes:
        """Reads the image's bytes from the copy, which is made on first use."""
        path, offsets = self._copy
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), offsets[row + 1] - offsets[row], offsets[row])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_copy"}

    @functools.cached_property
    def _copy(self) -> tuple[Path, np.ndarray]:
        path = cache_directory("parquet") / self._key
        with locked(path.with_suffix(".lock")):
            if (offsets := self._offsets_in(path)) is None:
                offsets = self._unpack(path)
        return path, offsets

    def _offsets_in(self, path: Path) -> np.ndarray | None:
        """Returns the offsets at the end of the copy, or None unless it is there and whole."""
        end = (path.stat().st_size if path.exists() else 0) - 8 * (len(self) + 1)
        if end < 0:
            return None
        offsets = np.fromfile(path, "<i8", offset=end)
        return offsets if offsets[-1] == end else None

    def _unpack(self, path: Path) -> np.ndarray:
        partial = path.with_suffix(PARTIAL_SUFFIX)
        lengths = [0]
        try:
            with (
                open(partial, "wb") as copy,
                progress_bar("Unpacking images", len(self), "image", delay=2, leave=False) as bar,
            ):
                for content in self._contents():
                    if not content:
                        raise InputError(f"{self.name(len(lengths) - 1)} holds no image.")
                    lengths.append(copy.write(content))
                    bar.update()
                offsets = np.cumsum(lengths).astype("<i8")
                copy.write(offsets.tobytes())
                copy.flush()
                os.fsync(copy.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return offsets

    def _contents(self) -> Iterator[bytes | None]:
        for path in self._files:
            with parquet_file(path) as file:
                for batch in file.iter_batches(_ROWS_A_BATCH, columns=[self._column]):
                    for cell in batch.column(0).to_pylist():
                        yield cell["bytes"] if isinstance(cell, dict) else cell
