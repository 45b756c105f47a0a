"""What a classifier reads for each example of a split: its image, or its cached features."""

import abc
import math

import numpy as np

from filmfed.backend import tf
from filmfed.console import progress_bar
from filmfed.files import digest
from filmfed.imagesets.dataset import Images, Split, Vectors
from filmfed.imagesets.pixels import load_images
from filmfed.models.backbone import Extractor
from filmfed.models.devices import Lanes, PhysicalBatch, Placement
from filmfed.models.feature_cache import FeatureCache

_RESIDENT_BYTES = 3 * 2**29  # Larger tables of features are streamed.


class Inputs(abc.ABC):
    """A split's examples, by position."""

    def __init__(self, split: Split) -> None:
        self.split = split

    def __len__(self) -> int:
        return len(self.split)

    @abc.abstractmethod
    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Training passes one key an example, which picks its view if there is augmentation."""


class ImageInputs(Inputs):
    def __init__(self, split: Split, images: Images, size: int, augment: bool) -> None:
        super().__init__(split)
        self._images, self._size, self._augment = images, size, augment

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        rows = self.split.rows[positions]
        return load_images(self._images, rows, self._size, keys if self._augment else None)


class VectorInputs(Inputs):
    def __init__(self, split: Split, vectors: Vectors) -> None:
        super().__init__(split)
        self._vectors = vectors

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        return self._vectors.read(self.split.rows[positions])


class CachedInputs(Inputs):
    """Features of one or more views of each image."""

    def __init__(self, split: Split, views: list[FeatureCache], shape: tuple[int, ...]) -> None:
        super().__init__(split)
        self._views, self._shape = views, shape
        fits = 4 * math.prod(shape) * len(split) * len(views) <= _RESIDENT_BYTES
        self._tables = [view.read(split.rows) for view in views] if fits else None

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        if keys is None or len(self._views) == 1:
            return self._read_view(0, positions)
        features = np.empty((len(positions), *self._shape), np.float32)
        chosen = keys % np.uint64(len(self._views))
        for view in range(len(self._views)):
            features[chosen == view] = self._read_view(view, positions[chosen == view])
        return features

    def _read_view(self, view: int, positions: np.ndarray) -> np.ndarray:
        if self._tables is None:
            return self._views[view].read(self.split.rows[positions])
        return self._tables[view].take(positions, axis=0)


def feature_cache(extractor: Extractor, images: Images, view: int | None = None) -> FeatureCache:
    """The cache of plain images, or of one numbered augmentation of each."""
    key = digest(extractor.fingerprint, images.fingerprint, view)
    return FeatureCache(key, extractor.feature_shape)


class CacheFiller:
    """Runs an extractor over whatever a cache lacks."""

    def __init__(self, extractor: Extractor, placement: Placement, batch_size: int | None) -> None:
        self._extractor = extractor
        self._batch = PhysicalBatch(batch_size or placement.images_per_pass(extractor.image_size))

        def build(index: int) -> tf.types.experimental.GenericFunction:
            replica = extractor.replica() if index else extractor
            return placement.compile(lambda images: replica.features(images, {}))

        self._lanes = Lanes(placement, build)

    def inputs(self, split: Split, images: Images, views: int) -> CachedInputs:
        """With no views, the plain images."""
        numbers: list[int | None] = list(range(views)) or [None]
        caches = [feature_cache(self._extractor, images, view) for view in numbers]
        for view, cache in zip(numbers, caches, strict=True):
            self._batch.fit(lambda size: self._fill(cache, images, split.rows, view, size))  # noqa: B023
        return CachedInputs(split, caches, self._extractor.feature_shape)

    def _fill(
        self, cache: FeatureCache, images: Images, rows: np.ndarray, view: int | None, size: int
    ) -> None:
        rows = cache.missing(rows)
        if not len(rows):
            return

        def fill(extract: tf.types.experimental.GenericFunction, chunk: np.ndarray) -> int:
            keys = None if view is None else np.full(len(chunk), view)
            pixels = load_images(images, chunk, self._extractor.image_size, keys)
            # One shape for every pass, so that rounding does not depend on what was missing.
            pixels = np.pad(pixels, [(0, size - len(chunk)), (0, 0), (0, 0), (0, 0)])
            cache.write(chunk, extract(pixels).numpy()[: len(chunk)])
            return len(chunk)

        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        with progress_bar("Caching features", len(rows), "image", leave=False) as bar:
            for count in self._lanes.map(fill, chunks):
                bar.update(count)
