"""Recognises private examples among those that something public was made from."""

import dataclasses
import functools
import hashlib
import math

import numpy as np

from filmfed.console import log, progress_bar
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.dataset import Images, Source, Vectors
from filmfed.imagesets.pixels import resized
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.threads import core_count, map_ahead

_SIDE = 16
_EXAMPLES_A_TASK = 256
_BLANK = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Sketch:
    """Holds the distinct uint64 `hashes` of a set's examples, or if `is_sample` of some of them."""

    hashes: np.ndarray
    is_sample: bool = False

    @classmethod
    def of(cls, source: Source, rows: np.ndarray) -> "Sketch":
        """Returns the sketch of these rows of a source. Blank examples are left out."""
        return cls(np.setdiff1d(_hashes(source, rows), np.uint64(_BLANK)))

    def __or__(self, other: "Sketch") -> "Sketch":
        return Sketch(np.union1d(self.hashes, other.hashes), self.is_sample or other.is_sample)


def refuse_overlap(public: Sketch, source: Source, rows: np.ndarray, what: str) -> None:
    """Raises `InputError` if the `public` sketch has any of these rows of a private source.

    The message calls the public data `what`. Only exact copies are found, so passing proves little.
    """
    if public.is_sample:
        log.warning(
            "%s was recorded by an older filmfed, which kept only a sample. Copies of private "
            "examples in it may go unnoticed.",
            what,
        )
    if len(copies := rows[np.isin(_hashes(source, rows), public.hashes)]):
        raise InputError(
            f"{what} holds {len(copies):,} of the private training examples, which voids the "
            f"guarantee. The first is example {source.name(int(copies[0]))}. Remove them from the "
            "private data, or use other public data."
        )


def sketch(source: Source, rows: np.ndarray, size: int) -> list[str]:
    """Returns hashes of at most `size` evenly spaced rows, as sorted hexadecimal strings."""
    step = max(1, math.ceil(len(rows) / size))
    examples = _examples(source, rows[::step])
    varied = (example for example in examples if np.ptp(example.reshape(len(example), -1), 0).any())
    return sorted({f"{_hash(example):016x}" for example in varied})


def _hashes(source: Source, rows: np.ndarray) -> np.ndarray:
    """Returns one hash a row. This decodes every image, so the result is cached."""

    def build() -> Index:
        chunks = np.split(rows, range(_EXAMPLES_A_TASK, len(rows), _EXAMPLES_A_TASK))
        parts = []
        with progress_bar("Hashing", len(rows), "example", delay=2, leave=False) as bar:
            for part in map_ahead(functools.partial(_hash_each, source), chunks, core_count()):
                parts.append(part)
                bar.update(len(part))
        return {"hashes": np.concatenate(parts)}

    return cached_index([], ("hashes", source.cache_key, digest(rows)), build)["hashes"]


def _hash_each(source: Source, rows: np.ndarray) -> np.ndarray:
    examples = _examples(source, rows)
    return np.array([_BLANK if _is_blank(x) else _hash(x) for x in examples], np.uint64)


def _is_blank(example: np.ndarray) -> bool:
    """An image of one colour, or a vector of one value, is nobody's and matches nothing."""
    return bool(np.all(example == (example[0, 0] if example.ndim == 3 else example[0])))


def _examples(source: Source, rows: np.ndarray) -> list[np.ndarray]:
    if isinstance(source, Vectors):
        return list(source.read(rows))
    assert isinstance(source, Images)
    return [resized(source.stored_image(int(row)), _SIDE) for row in rows]


def _hash(example: np.ndarray) -> int:
    return int.from_bytes(hashlib.blake2b(example.tobytes(), digest_size=8).digest(), "big")
