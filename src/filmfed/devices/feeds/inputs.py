"""What a classifier reads for each example of a split: its image, or its cached features."""

import abc
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from filmfed.devices.feeds.row_cache import RowCache
from filmfed.imagesets.dataset import Images, Split, Vectors
from filmfed.imagesets.pixels import load_images

_RESIDENT_BYTES = 3 * 2**29  # Larger tables of features are streamed.


class PixelSource(NamedTuple):
    """Images that a device may resize to `size`, and augment, by itself."""

    split: Split
    images: Images
    size: int
    augment: bool


class Inputs(abc.ABC):
    """A split's examples, by position. A subclass needs only `read`.

    Attributes:
      views: How many stored views of an example there are for a key to pick from.
      feeds: By device, those that `feed_of` has made under `lock`.
    """

    views = 1

    def __init__(self, split: Split) -> None:
        self.split = split
        self.feeds: dict[str, Any] = {}
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.split)

    @abc.abstractmethod
    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns the examples at these positions of the split, as [positions, ...].

        Training passes a key for each example, which picks its view if there is augmentation.
        """

    def pixel_source(self) -> PixelSource | None:
        """Returns the images from which a device can compute what `read` gives, or else None."""
        return None


class ImageInputs(Inputs):
    """A split's images at a model's `size`, augmented if `augment` and keys are given."""

    def __init__(self, split: Split, images: Images, size: int, augment: bool) -> None:
        super().__init__(split)
        self.images, self.size, self.augment = images, size, augment

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns uint8 [positions, size, size, 3]."""
        rows = self.split.rows[positions]
        return load_images(self.images, rows, self.size, keys if self.augment else None)

    def pixel_source(self) -> PixelSource:
        """Returns the images, with the size and augmentation that `read` applies."""
        return PixelSource(self.split, self.images, self.size, self.augment)


class VectorInputs(Inputs):
    """A split of the user's own feature vectors."""

    def __init__(self, split: Split, vectors: Vectors) -> None:
        super().__init__(split)
        self._vectors = vectors

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns [positions, width]. Vectors are never augmented."""
        return self._vectors.read(self.split.rows[positions])


class Columns(Inputs):
    """Some of the features of other inputs."""

    def __init__(self, whole: Inputs, columns: slice) -> None:
        super().__init__(whole.split)
        self._whole, self._columns, self.views = whole, columns, whole.views

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns [positions, columns]."""
        return np.ascontiguousarray(self._whole.read(positions, keys)[:, self._columns])


class CachedInputs(Inputs):
    """Features of one or more views of each image."""

    def __init__(self, split: Split, views: list[RowCache], shape: tuple[int, ...]) -> None:
        super().__init__(split)
        self._caches, self._shape = views, shape
        self.views = len(views)
        fits = 4 * math.prod(shape) * len(split) * len(views) <= _RESIDENT_BYTES
        self._tables = [view.read(split.rows) for view in views] if fits else None

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns the features of the view that each key picks, or without keys of the first."""
        if keys is None or self.views == 1:
            return self._read_view(0, positions)
        features = np.empty((len(positions), *self._shape), np.float32)
        chosen = keys % np.uint64(self.views)
        for view in range(self.views):
            features[chosen == view] = self._read_view(view, positions[chosen == view])
        return features

    def _read_view(self, view: int, positions: np.ndarray) -> np.ndarray:
        if self._tables is None:
            return self._caches[view].read(self.split.rows[positions])
        return self._tables[view].take(positions, axis=0)
