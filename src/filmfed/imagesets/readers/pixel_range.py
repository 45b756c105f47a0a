"""From arrays of any type to 8-bit pixels, so that no image decides how another is read."""

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.compact import row_blocks
from filmfed.memory import require_memory

_ROUNDING = 1e-3  # How far floats may lie outside their range, as a share of it.


def eight_bit(
    values: np.ndarray, where: str, pixel_max: float | None
) -> tuple[np.ndarray, float | None]:
    """Returns the images as uint8, and the value read as white, or None if they were uint8.

    `values` has one image along its first axis, and errors call it `where`. White is `pixel_max`,
    or else 1, 255 or 65535 if all the images agree on it.
    """
    if values.dtype == np.uint8 or not values.size:
        return values.astype(np.uint8, copy=False), None
    peaks = values.max(axis=tuple(range(1, values.ndim))).astype(np.float64)
    low, high = float(values.min()), float(peaks.max())
    widest = pixel_max or _widest_range(values)
    slack = _ROUNDING if values.dtype.kind == "f" else 0
    if not (low >= -slack * widest and high <= (1 + slack) * widest):
        fault = (
            f"outside --pixel_max={pixel_max:g}" if pixel_max else "so its pixel range is unclear"
        )
        raise InputError(
            f"{where} runs from {low:g} to {high:g}, {fault}. Save it without normalisation, as "
            "uint8 or as floats from 0 to 1, or give the value of white as --pixel_max."
        )
    white = pixel_max or _agreed_range(peaks, slack, where)
    if white != 255:
        log.info("%s: reading pixels from 0 to %g as 0 to 255.", where, white)
    require_memory(values.size, where, "Save it as uint8 in a .npy file, which is streamed.")
    pixels = np.empty(values.shape, np.uint8)
    for block in row_blocks(values.shape):
        pixels[block] = np.rint(values[block] * (255 / white)).clip(0, 255)
    return pixels, white


def _widest_range(values: np.ndarray) -> float:
    if values.dtype == np.uint16:
        return 65535
    if values.dtype.kind != "f":
        return 255
    with np.errstate(invalid="ignore"):
        has_fractions = any(np.any(values[block] % 1) for block in row_blocks(values.shape))
    return 1 if has_fractions else 255


def _agreed_range(peaks: np.ndarray, slack: float, where: str) -> float:
    """The narrowest usual range of each image, which must be the same for all but black ones."""
    ranges = np.select([peaks <= 1 + slack, peaks <= 255], [1.0, 255.0], 65535.0)
    brightest = int(peaks.argmax())
    if len(darker := np.flatnonzero((peaks > 0) & (ranges < ranges[brightest]))):
        raise InputError(
            f"{where}: image {darker[0]} fits a range of 0 to {ranges[darker[0]]:g}, but image "
            f"{brightest} reaches {peaks[brightest]:g}. Give the value of white, such as "
            f"--pixel_max={ranges[brightest]:g}, or save the images as uint8."
        )
    return float(ranges[brightest])
