"""A hash of each example's content, which stays the same wherever its file is copied."""

import hashlib
from collections.abc import Iterator

import numpy as np

from filmfed.console import progress_bar
from filmfed.files import digest
from filmfed.imagesets.dataset import Images, Source
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.threads import core_count, map_ahead

_EXAMPLES_A_TASK = 256
_FEWEST_CACHED = 1_000


def content_hashes(source: Source, rows: np.ndarray, *, decoded: bool = False) -> np.ndarray:
    """Returns one uint64 hash a row. Those of a large set are cached until its files change.

    Args:
      source: Where the examples are.
      rows: Which of them to hash.
      decoded: Whether to hash an image's pixels, which is slower, in place of its stored bytes.
    """

    def contents(chunk: np.ndarray) -> Iterator[bytes]:
        if decoded and isinstance(source, Images):
            return source.decoded_contents(chunk)
        return source.contents(chunk)

    def hash_each(chunk: np.ndarray) -> bytes:
        return b"".join(hashlib.sha256(content).digest()[:8] for content in contents(chunk))

    def build() -> Index:
        chunks = np.split(rows, range(_EXAMPLES_A_TASK, len(rows), _EXAMPLES_A_TASK))
        parts = []
        with progress_bar(
            "Hashing the examples", len(rows), "example", delay=2, leave=False
        ) as bar:
            for part in map_ahead(hash_each, chunks, core_count() if decoded else 0):
                parts.append(part)
                bar.update(len(part) // 8)
        return {"hashes": np.frombuffer(b"".join(parts), "<u8")}

    if len(rows) < _FEWEST_CACHED:
        return build()["hashes"]
    return cached_index([], ("contents", decoded, source.cache_key, digest(rows)), build)["hashes"]
