"""Resizing by Lanczos, as in the code of Tobaben et al. (2023). Models resize bilinearly."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.dataset import Dataset, Images


def with_lanczos(dataset: Dataset, size: int) -> Dataset:
    """Returns the data with its images resized to `size` by `size` with a Lanczos filter."""
    splits = {}
    for name, split in dataset.splits.items():
        if not isinstance(split.source, Images):
            raise InputError("--lanczos_size is for images, and this data holds feature vectors.")
        splits[name] = dataclasses.replace(split, source=_Resized(split.source, size))
    return dataset.with_splits(splits)


class _Resized(Images):
    def __init__(self, images: Images, size: int) -> None:
        self._images, self._size = images, (size, size)
        self.common_size, self.pixel_max = self._size, images.pixel_max
        self.doubt = images.doubt

    def __len__(self) -> int:
        return len(self._images)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self._images.fingerprint, "lanczos", self._size)

    @property
    def cache_key(self) -> str:
        return digest(self._images.cache_key, "lanczos", self._size)

    def name(self, row: int) -> str:
        return self._images.name(row)

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        return self._images.contents(rows)

    def stored_image(self, row: int) -> Image.Image:
        return self._images.stored_image(row)

    def image(self, row: int) -> Image.Image:
        image = self._images.image(row)
        self.doubt = self._images.doubt  # Decoding may have raised it.
        return image.resize(self._size, Image.Resampling.LANCZOS)
