"""Finds corrupt images before a run spends any of its privacy budget."""

import functools
from collections.abc import Iterable

import numpy as np

from filmfed.console import progress_bar
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.dataset import Images, Split
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.threads import core_count, map_ahead

_IMAGES_A_TASK = 64
_FEWEST_CACHED = 1_000
_FAULTS_SHOWN = 20


def check_images(splits: Iterable[Split]) -> None:
    """Decodes every image of a new run's splits, and refuses corrupt or doubtful ones.

    The cache remembers that a large split is sound, until one of its source's files changes.
    """
    for split in splits:
        images, rows = split.source, split.rows
        if not isinstance(images, Images) or images.is_sound:
            continue
        decode = functools.partial(_decode_all, images, rows)
        if len(rows) < _FEWEST_CACHED:
            decode()
        else:
            cached_index([], ("sound", images.cache_key, digest(rows)), decode)


def _decode_all(images: Images, rows: np.ndarray) -> Index:
    """Goes on past a fault, so that the user can mend all the files at once."""

    def faults_in(chunk: np.ndarray) -> list[str]:
        found = []
        for row in chunk.tolist():
            try:
                images.image(row)
            except InputError as error:
                found.append(str(error))
        return found

    chunks = np.split(rows, range(_IMAGES_A_TASK, len(rows), _IMAGES_A_TASK))
    faults = []
    with progress_bar("Checking the images", len(rows), "image", delay=2, leave=False) as bar:
        for chunk, found in zip(chunks, map_ahead(faults_in, chunks, core_count()), strict=True):
            faults += found
            bar.update(len(chunk))
    if faults:
        more = [f"In all, {len(faults):,} images cannot be read."] if faults[_FAULTS_SHOWN:] else []
        raise InputError("\n  ".join(faults[:_FAULTS_SHOWN] + more))
    if images.doubt:
        raise InputError(images.doubt)
    return {}
