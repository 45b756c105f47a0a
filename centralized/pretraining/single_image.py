"""A data set made from one photograph (Asano et al., 2020)."""

import functools
import importlib.resources
import math
from pathlib import Path

import numpy as np
from PIL import Image

from filmfed.centralized.pretraining.views import jitter, resized_crop
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.dataset import Images
from filmfed.imagesets.storage.image_files import decode
from filmfed.keys import generator
from filmfed.spec.groups import BUILT_IN_PHOTOS

_SMALLEST_PHOTO = 16
_SMALLEST_AREA = 0.002
_LARGEST_ANGLE = math.radians(30)


def read_photo(name: str) -> Image.Image:
    """Returns the photograph in the file `name`, or the one of `BUILT_IN_PHOTOS` so named."""
    path = Path(name).expanduser()
    if path.is_file():
        photo = decode(path, name)
    elif name in BUILT_IN_PHOTOS:
        shipped = importlib.resources.files("sklearn.datasets.images") / f"{name}.jpg"
        photo = decode(shipped.read_bytes(), name)
    else:
        raise InputError(
            f"--single_image must be an image file, or {' or '.join(BUILT_IN_PHOTOS)}. "
            f"There is no file {name}."
        )
    if min(photo.size) < _SMALLEST_PHOTO:
        raise InputError(f"{name} is too small to crop: use {_SMALLEST_PHOTO} px a side or more.")
    return photo


class Crops(Images):
    """`count` random crops of a photograph, of `size` pixels. A row always gives the same crop."""

    def __init__(self, photo: Image.Image, count: int, size: int, seed: int) -> None:
        self._photo, self._count, self._size, self._seed = photo, count, size, seed

    def __len__(self) -> int:
        return self._count

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the photograph and of all that decides its crops."""
        return digest(np.asarray(self._photo), self._count, self._size, self._seed)

    def image(self, row: int) -> Image.Image:
        """Returns that row's crop, which is rotated, sheared, and half the time recoloured."""
        rng, photo = generator(self._seed, "crop", row), self._photo
        side = min(photo.size) // 2
        left, top = (int(rng.integers(length - side + 1)) for length in photo.size)
        square = photo.crop((left, top, left + side, top + side))
        # The margin keeps the corners of the rotated crop inside the picture, mostly.
        roomy = resized_crop(square, round(math.sqrt(2) * self._size), rng, _SMALLEST_AREA)
        crop = _rotated_centre(roomy, self._size, rng)
        return jitter(crop, 0.4, rng) if rng.random() < 0.5 else crop


def _rotated_centre(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """Rotates and shears about the centre, and keeps the middle `size` pixels."""
    angle, shear = rng.uniform(-_LARGEST_ANGLE, _LARGEST_ANGLE, 2)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    to_source = rotation @ np.array([[1, math.tan(shear)], [0, 1]])
    shift = image.width / 2 - to_source @ np.full(2, size / 2)
    coefficients = np.column_stack([to_source, shift]).ravel().tolist()
    return image.transform(
        (size, size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
