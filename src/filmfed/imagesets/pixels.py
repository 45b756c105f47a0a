"""From images as people have them to the square uint8 arrays that models take."""

import abc
import functools
import os
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import digest, digest_files
from filmfed.imagesets.dataset import Images
from filmfed.imagesets.storage.image_files import PEAK, UNREADABLE_SUFFIXES, decode, unknown_format
from filmfed.keys import mix
from filmfed.threads import core_count, map_ahead

_AUGMENTATION_MARGIN = 256 / 224
_DECODED_IN_ADVANCE = 5_000
_SAMPLED_IN_ADVANCE = 20  # Of a larger set, enough to see its range.
_DIM_PEAK = 2**14  # Scanners and cameras put 10 to 14 bits in a file of 16.


class EncodedImages(Images):
    """Decodes image files on demand, wherever their bytes are kept.

    Attributes:
      uses_profiles: Whether colour profiles are applied. Published results on FLAIR use none.
    """

    uses_profiles = True

    @abc.abstractmethod
    def encoded(self, row: int) -> bytes:
        """Returns the bytes of the image file at a row."""

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the bytes of each file."""
        return map(self.encoded, rows.tolist())

    def image(self, row: int) -> Image.Image:
        """Decodes an image, and sets `doubt` if it has 16 bits and would be nearly black."""
        image = self._decode(row, self.uses_profiles)
        if 0 < image.info.get(PEAK, 0) < _DIM_PEAK and not (self.pixel_max or self.doubt):
            self.doubt = (
                f"{self.name(row)} has 16 bits but reaches only {image.info[PEAK]}, so it is read "
                "as nearly black. Give the value of white as --pixel_max, such as 4095 for 12 "
                "bits, or 65535 if it is that dark."
            )
            log.warning(self.doubt)
        return image

    def stored_image(self, row: int) -> Image.Image:
        """Decodes an image without applying its colour profile."""
        return self._decode(row, use_profile=False)

    def _decode(self, row: int, use_profile: bool) -> Image.Image:
        content, name = self.encoded(row), self.name(row)
        return decode(content, name, pixel_max=self.pixel_max, use_profile=use_profile)

    def check(self) -> None:
        """Decodes every image of a small set, or an evenly spaced sample of a large one."""
        is_small = len(self) <= _DECODED_IN_ADVANCE
        rows = range(0, len(self), 1 if is_small else len(self) // _SAMPLED_IN_ADVANCE)
        for _ in map_ahead(self.image, rows, core_count()):
            pass
        self.is_sound = is_small


class BytesImages(EncodedImages):
    """Holds the bytes of image files in memory."""

    def __init__(self, files: Sequence[bytes], pixel_max: float | None = None) -> None:
        self._files, self.pixel_max = files, pixel_max

    def __len__(self) -> int:
        return len(self._files)

    @property
    def cache_key(self) -> str:
        """A digest of the files and of the value of white."""
        return digest(self.fingerprint, self.pixel_max)

    def name(self, row: int) -> str:
        """Returns "image" and the row's number."""
        return f"image {row}"

    def encoded(self, row: int) -> bytes:
        """Returns the file's bytes from memory."""
        return self._files[row]


class FileImages(EncodedImages):
    """Reads one file for each image. A missing file is reported on construction."""

    def __init__(
        self, paths: Sequence[str], pixel_max: float | None = None, *, uses_profiles: bool = True
    ) -> None:
        self._paths, self.pixel_max, self.uses_profiles = paths, pixel_max, uses_profiles
        self._state = digest_files(paths, strict=True)

    def __len__(self) -> int:
        return len(self._paths)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the files, and of the value of white if one was given."""
        files = digest_files(self._paths)
        return digest(files, self.pixel_max) if self.pixel_max else files

    @property
    def cache_key(self) -> str:
        """A digest of the files' state on construction, and of how they are decoded."""
        return digest(self._state, self.pixel_max, self.uses_profiles)

    def name(self, row: int) -> str:
        """Returns the path of the file."""
        return self._paths[row]

    def encoded(self, row: int) -> bytes:
        """Reads the file's bytes from disk."""
        try:
            with open(self._paths[row], "rb", buffering=0) as file:
                return file.read()
        except OSError as error:
            raise InputError(f"Cannot read {self._paths[row]}: {error.strerror}.") from None

    def check(self) -> None:
        """Checks the images, and also refuses any file whose suffix names an unreadable format."""
        for path in self._paths:
            if os.path.splitext(path)[1].lower() in UNREADABLE_SUFFIXES:
                raise unknown_format(path)
        super().check()


def checked_images(paths: Sequence[str], pixel_max: float | None = None) -> FileImages:
    """Returns the files as a source, once its `check` has passed."""
    images = FileImages(paths, pixel_max)
    images.check()
    return images


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Returns the image as uint8 [size, size, 3], resized by bilinear interpolation."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def enlarged_side(size: int) -> int:
    """Returns the side of the enlarged image from which augmentation crops one of `size`."""
    return round(size * _AUGMENTATION_MARGIN)


def content_key(image: Image.Image) -> int:
    """Returns a 32-bit hash of the pixels, from which the image's augmentations are drawn."""
    return zlib.crc32(image.tobytes())


def draw_views(keys: ArrayLike, contents: ArrayLike, size: int) -> np.ndarray:
    """Returns int64 [..., 4]: each crop's top and left, and its vertical and horizontal flip.

    `keys` and `contents`, which come from `content_key`, broadcast to [...]. The crops have the
    side `size`.

    A draw depends on the key and on the image's own pixels, never on its row or its neighbours.
    """
    places = enlarged_side(size) - size + 1
    draws = mix(np.asarray(keys)[..., None], np.asarray(contents)[..., None], np.arange(4))
    return (draws % np.array([places, places, 2, 2], np.uint64)).astype(np.int64)


def augmented(image: Image.Image, size: int, key: int) -> np.ndarray:
    """Returns uint8 [size, size, 3]: the image enlarged by 8/7, then cropped and flipped.

    This is the few-shot paper's augmentation. `key` and the pixels decide the random choices.
    """
    top, left, down, across = draw_views(key, content_key(image), size)
    crop = resized(image, enlarged_side(size))[top : top + size, left : left + size]
    if down:
        crop = np.flipud(crop)
    return np.fliplr(crop) if across else crop


def load_images(
    images: Images, rows: np.ndarray, size: int, keys: np.ndarray | None = None
) -> np.ndarray:
    """Returns uint8 [len(rows), size, size, 3]. With one key a row, the images are augmented."""
    batch = np.empty((len(rows), size, size, 3), np.uint8)
    threads = min(core_count() // 2, 16, len(rows) // 4)
    fill = functools.partial(_fill, batch, images, rows, keys)
    for _ in map_ahead(fill, range(len(rows)), threads if threads > 1 else 0):
        pass
    return batch


def _fill(
    batch: np.ndarray, images: Images, rows: np.ndarray, keys: np.ndarray | None, index: int
) -> None:
    image, size = images.image(int(rows[index])), batch.shape[1]
    batch[index] = (
        resized(image, size) if keys is None else augmented(image, size, int(keys[index]))
    )
