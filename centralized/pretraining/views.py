"""Random views of an image. Each is a function of the image and a generator alone."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

_SMALLEST_AREA = 0.08
_WIDEST_ASPECT = 4 / 3
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
_HUE = len(_ENHANCERS)


class View(NamedTuple):
    """What is done to an image, in this order. For a batch, each field is an array.

    Attributes:
      box: The left, top, right and bottom of the crop, in pixels.
      is_flipped: Whether it is mirrored from left to right.
      changes: The order of brightness (0), contrast (1), saturation (2) and hue (3). -1 is none.
      amounts: The strength of each of those changes.
      is_grey: Whether colour is removed.
      blur: The standard deviation of a Gaussian blur in pixels, or 0.
    """

    box: Any
    is_flipped: Any
    changes: Any = (-1,) * (_HUE + 1)
    amounts: Any = (0.0,) * (_HUE + 1)
    is_grey: Any = False
    blur: Any = 0.0


def supervised_view(image_size: tuple[int, ...], rng: np.random.Generator) -> View:
    """Draws a crop and a flip, for an image of this width and height."""
    return View(_draw_box(image_size, rng, _SMALLEST_AREA), rng.random() < 0.5)


def contrastive_view(image_size: tuple[int, ...], size: int, rng: np.random.Generator) -> View:
    """Draws a view of SimCLR's (Chen et al., 2020), to be rendered at `size` pixels."""
    view = supervised_view(image_size, rng)
    if rng.random() < 0.8:
        view = View(view.box, view.is_flipped, *_draw_jitter(0.8, rng))
    view = view._replace(is_grey=rng.random() < 0.2)
    if rng.random() < 0.5:
        # SimCLR's kernel spans a tenth of the side, which limits the blur of a small image.
        view = view._replace(blur=min(rng.uniform(0.1, 2), size / 40))
    return view


def rendered(image: Image.Image, view: View, size: int) -> Image.Image:
    """Returns the view of the image, as a square of `size` pixels."""
    image = image.resize((size, size), Image.Resampling.BILINEAR, view.box)
    if view.is_flipped:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    image = _recoloured(image, view.changes, view.amounts)
    if view.is_grey:
        image = image.convert("L").convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(view.blur)) if view.blur else image


def resized_crop(
    image: Image.Image, size: int, rng: np.random.Generator, smallest_area: float = _SMALLEST_AREA
) -> Image.Image:
    """Returns a random crop, of about `smallest_area` of the image or more, at `size` pixels."""
    return rendered(image, View(_draw_box(image.size, rng, smallest_area), False), size)


def jitter(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Returns the image with random changes of colour.

    Brightness, contrast and saturation change by up to `strength`, and hue by a quarter of that.
    """
    return _recoloured(image, *_draw_jitter(strength, rng))


def _draw_box(
    image_size: tuple[int, ...], rng: np.random.Generator, smallest_area: float
) -> tuple[float, ...]:
    full_width, full_height = image_size
    area = full_width * full_height * rng.uniform(smallest_area, 1)
    aspect = _WIDEST_ASPECT ** rng.uniform(-1, 1)
    width = min(math.sqrt(area * aspect), full_width)
    height = min(math.sqrt(area / aspect), full_height)
    left, top = rng.random() * (full_width - width), rng.random() * (full_height - height)
    return left, top, min(left + width, full_width), min(top + height, full_height)


def _draw_jitter(strength: float, rng: np.random.Generator) -> tuple[list[int], list[float]]:
    return rng.permutation(_HUE + 1).tolist(), rng.uniform(-strength, strength, _HUE + 1).tolist()


def _recoloured(
    image: Image.Image, changes: Sequence[int], amounts: Sequence[float]
) -> Image.Image:
    for change, amount in zip(changes, amounts, strict=True):
        if change == _HUE:
            image = _rotated_hue(image, amount / 4)
        elif change >= 0:
            image = _ENHANCERS[change](image).enhance(1 + amount)
    return image


def _rotated_hue(image: Image.Image, fraction: float) -> Image.Image:
    pixels = np.array(image.convert("HSV"))
    pixels[..., 0] += np.uint8(round(fraction * 256) % 256)
    return Image.frombytes("HSV", image.size, pixels.tobytes()).convert("RGB")


def sheet(rows: Sequence[Sequence[Image.Image]], cell: int = 96, gap: int = 4) -> bytes:
    """Returns a PNG file of a grid of images, each of `cell` pixels and `gap` apart."""
    pitch = cell + gap
    page = Image.new("RGB", (len(rows[0]) * pitch + gap, len(rows) * pitch + gap), "white")
    for down, row in enumerate(rows):
        for across, image in enumerate(row):
            tile = image.resize((cell, cell), Image.Resampling.NEAREST)
            page.paste(tile, (gap + across * pitch, gap + down * pitch))
    file = io.BytesIO()
    page.save(file, "PNG")
    return file.getvalue()
