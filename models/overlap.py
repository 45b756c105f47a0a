"""Recognises private images among those that something public was made from."""

import hashlib
from collections.abc import Collection

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.dataset import Images, Source, Vectors
from filmfed.imagesets.pixels import resized

_SKETCH_SIZE = 4_096
_CHECKED = 20_000
_TOLERATED_SHARE = 0.01  # Public sets do share a few stray images.


def sketch(source: Source, rows: np.ndarray, size: int = _SKETCH_SIZE) -> list[str]:
    """Short hashes of at most `size` evenly spaced examples. Blank ones match nothing."""
    rows = rows[:: -(-len(rows) // size) or 1]
    if isinstance(source, Vectors):
        examples = list(source.read(rows))
    else:
        assert isinstance(source, Images)
        examples = [resized(source.image(int(row)), 16) for row in rows]
    varied = (example for example in examples if np.ptp(example.reshape(len(example), -1), 0).any())
    return sorted({hashlib.blake2b(x.tobytes(), digest_size=8).hexdigest() for x in varied})


def refuse_overlap(public: Collection[str], source: Source, rows: np.ndarray, what: str) -> None:
    """Catches exact copies only, so passing proves nothing."""
    private = sketch(source, rows, _CHECKED) if public else []
    shared = len(set(public).intersection(private))
    if shared > _TOLERATED_SHARE * min(len(public), len(private)):
        raise InputError(
            f"{what} holds at least {shared} of the private training examples, which voids the "
            "guarantee. Use public data that is separate from the private data."
        )
