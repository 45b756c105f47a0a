"""From the bytes of an image file to upright 8-bit RGB pixels."""

import contextlib
import functools
import io
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, PngImagePlugin, TiffImagePlugin

from filmfed.errors import InputError

MAX_PIXELS = 150_000_000
# Naming the formats keeps Pillow from handing a file to another program, as it does with EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
    | {".heic", ".heif", ".avif"}
)
UNREADABLE_SUFFIXES = frozenset(
    {".jxl", ".jp2", ".psd", ".svg", ".eps", ".exr", ".dcm"}
    | {".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)
PEAK = "16-bit peak"  # In `Image.info`: the largest value of an image that had 16 bits.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error)
_TIFF_NUMBERS = {1: "integers", 2: "signed integers", 3: "floats"}
_ORIENTATION_TAG = 0x0112
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # See MAX_PIXELS.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Odd EXIF, which we do without.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors write long histories.


def decode(
    content: str | Path | bytes,
    name: str,
    *,
    pixel_max: float | None = None,
    use_profile: bool = False,
) -> Image.Image:
    """Reads an image file as upright 8-bit RGB, over a white background.

    Args:
      content: The file's path, or its bytes.
      name: What messages call it.
      pixel_max: The value of white, if it is a grey image of over 8 bits. Default: 65535.
      use_profile: Whether to convert from its colour profile to sRGB, as viewers do.
    """
    too_large = InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Shrink it.")
    try:
        with _opened(content) as file:
            if file.width * file.height > MAX_PIXELS:
                raise too_large
            file.draft(None, (1024, 1024))  # A large JPEG decodes far faster at a lower scale.
            file.load()
            image = _upright(file)
            if image.mode.startswith(("I", "F")):
                image = _eight_bit(image, name, pixel_max)
            if use_profile and (profile := file.info.get("icc_profile")):
                image = _in_srgb(image, profile)
            return over_white(image)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise _unsupported_tiff(content, name) or unknown_format(name) from None
    except _DAMAGE as error:
        raise InputError(f"{name} is not a readable image: {str(error).strip()}") from None


def unknown_format(name: str) -> InputError:
    """Returns the error for a file, called `name`, that is in no readable format."""
    return InputError(
        f"{name} is not a readable image: it is damaged, or not one of {', '.join(_FORMATS)}. "
        "Convert it to JPEG or PNG, or remove it."
    )


def over_white(image: Image.Image) -> Image.Image:
    """Returns the image in RGB, with any transparency laid over white."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _opened(content: str | Path | bytes) -> Image.Image:
    _register_heif()
    try:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        return Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        jpeg = content if isinstance(content, bytes) else Path(content).read_bytes()
    # Pillow gives up on a whole JPEG over some odd metadata, so it gets the file without any.
    kept = [jpeg[:2]]
    exif = b""
    start = 2
    while jpeg[start : start + 1] == b"\xff" and jpeg[start + 1 : start + 2] >= b"\xe0":
        segment = jpeg[start : start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])]
        if segment[4:8] == b"Exif":
            exif = segment[4:]
        elif segment[4:9] in (b"JFIF\0", b"ICC_P", b"Adobe"):  # These say what the colours mean.
            kept.append(segment)
        start += len(segment)
    image = Image.open(io.BytesIO(b"".join(kept) + jpeg[start:]), formats=["JPEG"])
    image.info["exif"] = exif
    return image


def _unsupported_tiff(content: str | Path | bytes, name: str) -> InputError | None:
    """Pillow reports a valid TIFF whose kind of pixel it lacks as it does a damaged file."""
    with contextlib.suppress(*_DAMAGE, LookupError):
        file = io.BytesIO(content if isinstance(content, bytes) else Path(content).read_bytes())
        is_big_tiff = file.getvalue().startswith(b"II+")
        tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if is_big_tiff else 8))
        file.seek(tags.next)
        tags.load(file)
        bits = tags[TiffImagePlugin.BITSPERSAMPLE][0]
        channels = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
        numbers = _TIFF_NUMBERS[tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])[0]]
        if bits > 8 or numbers != "integers" or channels not in (1, 3):
            return InputError(
                f"{name} is a TIFF with {channels} × {bits}-bit {numbers} a pixel, which filmfed "
                "cannot read. Save it as 8-bit RGB, or as one channel of 32-bit floats."
            )
    return None


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the metadata back, and fails where that is odd."""
    with contextlib.suppress(*_DAMAGE, KeyError):
        return image.transpose(_TO_UPRIGHT[image.getexif()[_ORIENTATION_TAG]])
    return image


def _eight_bit(image: Image.Image, name: str, pixel_max: float | None) -> Image.Image:
    values = np.asarray(image)
    low, peak = values.min(), values.max()
    if image.mode != "F" and pixel_max == 1:  # A model's range from float arrays, in `predict`.
        pixel_max = None
    if not pixel_max and (image.mode == "F" or low < 0 or peak >= 2**16):
        raise InputError(
            f"{name} has 32-bit pixels of unclear range. Give the value of white as --pixel_max."
        )
    white = pixel_max or 65535
    if not 0 <= low <= peak <= white:
        raise InputError(f"{name} runs from {low:g} to {peak:g}, outside --pixel_max={white:g}.")
    scaled = Image.fromarray(np.rint(values / (white / 255)).astype(np.uint8))
    scaled.info[PEAK] = peak
    return scaled


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """As in a viewer, a profile that is damaged or is for other channels has no effect."""
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if not (transform := _transform(profile, mode)):
        return image
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    converted = transform.apply(image.convert(mode))
    converted.info.update(image.info)
    if alpha:
        converted.putalpha(alpha)
    return converted


@functools.lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None  # Most photos carry it, and converting would only cost time.
        flags = ImageCms.Flags.NOCACHE  # So that threads can share the transform.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except (ImageCms.PyCMSError, *_DAMAGE):
        return None
