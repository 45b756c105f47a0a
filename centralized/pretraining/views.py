"""Random views of an image. Each is a function of the image and a generator alone."""

import io
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

View = Callable[[Image.Image, int, np.random.Generator], Image.Image]

_SMALLEST_AREA = 0.08
_WIDEST_ASPECT = 4 / 3


def resized_crop(
    image: Image.Image, size: int, rng: np.random.Generator, smallest_area: float = _SMALLEST_AREA
) -> Image.Image:
    """A random share of the image's area, of nearly square shape, stretched to a square."""
    area = image.width * image.height * rng.uniform(smallest_area, 1)
    aspect = _WIDEST_ASPECT ** rng.uniform(-1, 1)
    width = min(math.sqrt(area * aspect), image.width)
    height = min(math.sqrt(area / aspect), image.height)
    left, top = rng.random() * (image.width - width), rng.random() * (image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return image.resize((size, size), Image.Resampling.BILINEAR, box)


def jitter(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Brightness, contrast and saturation by up to `strength`, and hue by a quarter of that."""
    enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for change in rng.permutation(len(enhancers) + 1):
        amount = rng.uniform(-strength, strength)
        if change < len(enhancers):
            image = enhancers[change](image).enhance(1 + amount)
        else:
            image = _turn_hue(image, amount / 4)
    return image


def _turn_hue(image: Image.Image, turns: float) -> Image.Image:
    pixels = np.array(image.convert("HSV"))
    pixels[..., 0] += np.uint8(round(turns * 256) % 256)
    return Image.frombytes("HSV", image.size, pixels.tobytes()).convert("RGB")


def supervised_view(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    image = resized_crop(image, size, rng)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image


def contrastive_view(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """SimCLR's (Chen et al., 2020)."""
    image = supervised_view(image, size, rng)
    if rng.random() < 0.8:
        image = jitter(image, 0.8, rng)
    if rng.random() < 0.2:
        image = image.convert("L").convert("RGB")
    if rng.random() < 0.5:
        # SimCLR's kernel spans a tenth of the side, which limits the blur of a small image.
        image = image.filter(ImageFilter.GaussianBlur(min(rng.uniform(0.1, 2), size / 40)))
    return image


def sheet(rows: Sequence[Sequence[Image.Image]], cell: int = 96, gap: int = 4) -> bytes:
    """A grid of images, as a PNG file."""
    pitch = cell + gap
    page = Image.new("RGB", (len(rows[0]) * pitch + gap, len(rows) * pitch + gap), "white")
    for down, row in enumerate(rows):
        for across, image in enumerate(row):
            tile = image.resize((cell, cell), Image.Resampling.NEAREST)
            page.paste(tile, (gap + across * pitch, gap + down * pitch))
    file = io.BytesIO()
    page.save(file, "PNG")
    return file.getvalue()
