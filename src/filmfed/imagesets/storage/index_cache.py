"""Remembers the labels and positions found by a slow pass over a data set's files."""

import contextlib
import io
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from filmfed.files import cache_directory, digest, digest_files, write_atomically

Index = dict[str, np.ndarray]
_VERSION = 1


def cached_index(files: Iterable[str | Path], purpose: object, build: Callable[[], Index]) -> Index:
    """Returns the arrays that `build` makes, from the cache if possible.

    `build` runs once for each `purpose`, and again whenever one of the `files` changes.
    """
    key = digest(_VERSION, digest_files(files, strict=True), purpose)
    path = cache_directory("indexes") / f"{key}.npz"
    damage = (OSError, ValueError, EOFError, zipfile.BadZipFile)
    with contextlib.suppress(*damage), open(path, "rb") as file, np.load(file) as members:
        return dict(members)
    index = build()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **index)
    write_atomically(path, buffer.getvalue())
    return index
