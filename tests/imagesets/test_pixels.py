import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from filmfed.errors import InputError
from filmfed.imagesets import pixels
from filmfed.imagesets.dataset import ArrayImages
from filmfed.imagesets.pixels import load_images, resized
from filmfed.imagesets.storage import image_files
from filmfed.imagesets.storage.image_files import decode
from tests.imagesets.samples import load, noise, write_images

COLOUR = noise(0, (6, 9, 3))
GREY = np.repeat(COLOUR[..., :1], 3, axis=2)
CLEAN = Image.fromarray(COLOUR)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    return encoded(Image.fromarray(np.rot90(COLOUR)), exif=exif)


MESSY = {
    "grey": (encoded(Image.fromarray(GREY[..., 0])), GREY),
    "16-bit": (encoded(Image.fromarray(GREY[..., 0].astype(np.uint16) * 257)), GREY),
    "opaque RGBA": (encoded(CLEAN.convert("RGBA")), COLOUR),
    "clear RGBA": (encoded(Image.new("RGBA", (9, 6))), np.full_like(COLOUR, 255)),
    "CMYK": (encoded(CLEAN.convert("CMYK"), "TIFF"), COLOUR),
    "palette": (encoded(CLEAN.quantize()), COLOUR),
    "EXIF rotation": (rotated(), COLOUR),
}


@pytest.mark.parametrize("kind", MESSY)
def test_messy_images_decode_as_clean_ones(kind):
    content, expected = MESSY[kind]
    np.testing.assert_array_equal(decode(content, kind), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a readable image"),
        (encoded(CLEAN)[:100], "not a readable image"),
        (encoded(Image.new("F", (2, 2)), "TIFF"), "unclear range"),
        (encoded(Image.new("L", (40, 40))), "more than 1,000 pixels"),
    ],
    ids=["empty", "cut short", "float", "huge"],
)
def test_bad_images_are_named(content, message, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=f"photo.* {message}"):
        decode(content, "photo")


def tiff(values):
    """An uncompressed file of [height, width, channels], of kinds that Pillow cannot write."""
    height, width, channels = values.shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 262: 2 if channels == 3 else 1}
    tags |= {273: 8, 277: channels, 279: values.nbytes, 339: "uif".index(values.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return header + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def test_a_tiff_of_one_channel_of_floats_is_read_with_its_value_of_white():
    content = tiff(GREY[..., :1] / np.float32(255))
    np.testing.assert_array_equal(decode(content, "scan", pixel_max=1), GREY)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("channels", "kind", "reason"),
    [(3, "<f4", "3 × 32-bit floats"), (1, "<f8", "1 × 64-bit floats"), (13, "<u2", "13 × 16-bit")],
)
def test_a_valid_tiff_that_cannot_be_read_is_not_called_damaged(channels, kind, reason):
    content = tiff(np.ones((2, 2, channels), kind))
    with pytest.raises(InputError, match=f"scan is a TIFF with {reason}"):
        decode(content, "scan")
    with pytest.raises(InputError, match="damaged"):
        decode(content[:20], "scan")


RAMP = np.array([[(5 * x, 8 * y, 90) for x in range(48)] for y in range(32)], np.uint8)


def as_a_phone_saves(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways, buffer = Image.fromarray(np.rot90(RAMP)), io.BytesIO()
    if kind == "AVIF":
        return encoded(sideways, kind, quality=95, exif=exif)
    pillow_heif.from_bytes("RGB", sideways.size, sideways.tobytes()).save(
        buffer, quality=95, exif=exif.tobytes()
    )
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
def test_photos_from_phones_are_read_upright(tmp_path, kind):
    write_images(tmp_path, ["b/b.png", "a/a.png"])
    (tmp_path / "a" / f"IMG_1.{kind}").write_bytes(as_a_phone_saves(kind))
    np.testing.assert_allclose(np.asarray(load(tmp_path).train.source.image(0), int), RAMP, atol=12)


@pytest.mark.parametrize("resolution", [b"72\0\0", b"7\0\0\0", b"\0\0\0\0"])
def test_a_resolution_written_as_text_does_not_keep_a_jpeg_from_being_read(resolution):
    tags = [(0x0112, 3, 1, b"\3\0\0\0"), (0x011A, 2, 4, resolution), (0x0128, 3, 1, b"\2\0\0\0")]
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0\x08\0\0\0\3\0" + entries + bytes(4)
    plain = np.asarray(decode(encoded(CLEAN, "JPEG"), "plain"))
    np.testing.assert_array_equal(
        decode(encoded(CLEAN, "JPEG", exif=exif), "odd"), plain[::-1, ::-1]
    )


def test_a_colour_profile_gives_the_colours_that_a_viewer_shows():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"****").replace(b"bXYZ", b"rXYZ").replace(b"****", b"bXYZ")
    files = [encoded(CLEAN, icc_profile=profile) for profile in (swapped, srgb, b"damaged")]
    images = pixels.BytesImages(files)
    for row, expected in enumerate([COLOUR[..., ::-1], COLOUR, COLOUR]):
        np.testing.assert_allclose(np.asarray(images.image(row), int), expected, atol=1)


def test_twelve_bits_in_a_file_of_sixteen_get_a_notice_and_a_flag(notices):
    files = [encoded(Image.fromarray(np.rint(GREY[..., 0] * (4095 / 255)).astype(np.uint16)))]
    np.testing.assert_array_equal(pixels.BytesImages(files, pixel_max=4095).image(0), GREY)
    assert not notices.text
    assert np.max(pixels.BytesImages(files).image(0)) <= 16 and "--pixel_max" in notices.text


def test_lanczos_is_the_only_resizing_when_it_is_asked_for(tmp_path):
    train = load(write_images(tmp_path, ["a/0.png", "b/1.png"]), lanczos_size=20).train
    expected = Image.fromarray(noise(1)).resize((20, 20), Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(load_images(train.source, train.rows, 20)[1], expected)
    assert train.source.cache_key != load(tmp_path).train.source.cache_key


def test_augmentation_is_a_flipped_crop_of_the_enlarged_image():
    images = ArrayImages(noise(0, (1, 20, 20, 3)))
    enlarged = resized(images.image(0), 16)
    views = {
        enlarged[top : top + 14, left : left + 14][::down, ::across].tobytes()
        for top in range(3)
        for left in range(3)
        for down in (1, -1)
        for across in (1, -1)
    }
    batch = load_images(images, np.zeros(400, int), 14, keys=np.arange(400))
    assert {view.tobytes() for view in batch} == views


def test_an_images_augmentation_ignores_its_neighbours_and_the_threads(monkeypatch):
    images, rows = ArrayImages(noise(0, (16, 20, 20, 3))), np.arange(16)
    monkeypatch.setattr(pixels, "core_count", lambda: 8)
    whole = load_images(images, rows, 14, keys=rows + 5)
    np.testing.assert_array_equal(load_images(images, rows[3:5], 14, rows[3:5] + 5), whole[3:5])
