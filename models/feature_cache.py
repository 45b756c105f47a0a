"""Features on disk, so that a frozen backbone sees each image once, ever."""

import dataclasses
import functools
from typing import Any

import numpy as np

from filmfed.console import log, progress_bar
from filmfed.devices.feeds.feed import feed_of
from filmfed.devices.feeds.inputs import CachedInputs, ImageInputs
from filmfed.devices.feeds.row_cache import RowCache
from filmfed.devices.feeds.stored import shown
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.gpus import is_deterministic
from filmfed.devices.placement import (
    FEWEST_IMAGES_A_PASS,
    PhysicalBatch,
    Placement,
    ReplicaPool,
    products_are_rounded,
)
from filmfed.errors import InputError
from filmfed.files import cache_directory, digest
from filmfed.imagesets.dataset import Images, Split
from filmfed.models.extractor import Extractor


def feature_cache(extractor: Extractor, images: Images, view: int | None = None) -> RowCache:
    """Returns the cache of the images' features: plain, or under the augmentation `view`."""
    key = digest(extractor.fingerprint, images.cache_key, None if view is None else f"view {view}")
    name = f"{key}-tf32" if products_are_rounded() else key
    name += "-deterministic" if is_deterministic() else ""
    return RowCache(cache_directory("features") / f"{name}.v1", extractor.feature_shape)


def _features(extractor: Extractor, images: Any) -> Any:
    return extractor.features(shown(images, extractor.image_size), {})


def _zeroed_unless_finite(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features, zeroed for any image with a non-finite one, and which were kept.

    One odd image must not end a run, but a feature that no image has is the backbone's fault.
    """
    is_finite = np.isfinite(features)
    if not is_finite.any(0).all():
        raise InputError(
            "The backbone gives NaN or infinite features. Check its weights, and try again "
            "without --mixed_precision or with --compile=never."
        )
    is_usable = is_finite.all(tuple(range(1, features.ndim)), keepdims=True)
    return np.where(is_usable, features, 0), is_usable.ravel()


class CacheFiller:
    """Runs an extractor over the images that its cache lacks, `batch_size` at a time."""

    def __init__(self, extractor: Extractor, placement: Placement, batch_size: int | None) -> None:
        self._extractor, self._placement = extractor, placement
        self._batch = PhysicalBatch(batch_size or placement.images_per_pass(extractor.image_size))

        def build(index: int) -> FlatFunction:
            replica = extractor.replica() if index else extractor
            return FlatFunction(placement, functools.partial(_features, replica))

        self._pool = ReplicaPool(placement, build)

    def inputs(self, split: Split, images: Images, views: int) -> CachedInputs:
        """Returns a split's cached features, of `views` augmentations or with 0 of plain images."""
        numbers: list[int | None] = list(range(views)) or [None]
        caches = [feature_cache(self._extractor, images, view) for view in numbers]
        for view, cache in zip(numbers, caches, strict=True):
            self._batch.fit(functools.partial(self._fill, cache, images, split, view))
        return CachedInputs(split, caches, self._extractor.feature_shape)

    def _fill(
        self, cache: RowCache, images: Images, split: Split, view: int | None, size: int
    ) -> None:
        rows = cache.missing(split.rows)
        if not len(rows):
            return
        lacking = dataclasses.replace(split, rows=rows)
        inputs = ImageInputs(lacking, images, self._extractor.image_size, augment=view is not None)
        feed = feed_of(inputs, self._placement, read_once=True)
        zeroed: list[int] = []

        def fill(extract: FlatFunction, chunk: np.ndarray) -> int:
            # One shape for every pass, so that rounding does not depend on what was missing.
            keys = np.full(size, view or 0)
            if self._placement.xla:
                pixels = feed.read(np.resize(chunk, size), keys)
            else:  # The host would decode each repeat again.
                pixels = feed.read(chunk, keys)[
                    np.arange(max(size, FEWEST_IMAGES_A_PASS)) % len(chunk)
                ]
            features, is_usable = _zeroed_unless_finite(extract(pixels).numpy())
            cache.write(rows[chunk], features[: len(chunk)])
            zeroed.extend(chunk[~is_usable[: len(chunk)]])
            return len(chunk)

        chunks = np.split(np.arange(len(rows)), range(size, len(rows), size))
        with progress_bar("Caching features", len(rows), "image", leave=False) as bar:
            for count in self._pool.map(fill, chunks):
                bar.update(count)
        if zeroed:
            log.warning("%d images have NaN or infinite features. They count as zero.", len(zeroed))
