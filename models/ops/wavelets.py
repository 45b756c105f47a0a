"""Wavelets and their averaging as matrix products, which beat the FFT on small maps.

Maps are [rows, columns, maps] and periodic. In that order no step needs a transpose.
"""

import dataclasses
from typing import Self

import numpy as np

from filmfed.backend import tf


def _fourier_basis(frequencies: np.ndarray, places: np.ndarray, period: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.multiply.outer(frequencies, places) / period)


def _real_form(matrices: np.ndarray) -> np.ndarray:
    """Complex [..., m, n] as real [..., 2m, 2n], for vectors of real and then imaginary parts."""
    real, imaginary = matrices.real, matrices.imag
    return np.block([[real, -imaginary], [imaginary, real]]).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class FilterBank:
    """The modulus of each complex filter's response, at every `stride`th row and column.

    After a Fourier transform down the rows, a filter acts on each frequency alone, as a matrix
    over the columns. Frequencies that the stride folds together share one such product.

    Attributes:
      forward: Takes rows to the real and imaginary parts of their frequencies.
      filters: For each folded frequency, takes columns to every filter's columns.
      inverse: Takes folded frequencies to the real and imaginary parts of rows.
    """

    forward: np.ndarray
    filters: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, spectra: np.ndarray, stride: int) -> Self:
        """Returns the bank of filters whose Fourier transforms are [filters, side, side]."""
        count, side, _ = spectra.shape
        places, kept = np.arange(side), side // stride
        folded = places.reshape(stride, kept).T
        to_frequencies = _fourier_basis(-folded, places, side)
        forward = np.stack([to_frequencies.real, to_frequencies.imag], 1)
        # How far each input column lies behind each output column.
        lags = np.subtract.outer(places[::stride], places) % side
        filters = np.fft.ifft(spectra)[:, folded][..., lags].transpose(1, 3, 0, 2, 4)
        inverse = _real_form(_fourier_basis(places[:kept], places[:kept], kept) / side)
        return cls(
            forward.reshape(2 * side, side).astype(np.float32),
            _real_form(filters.reshape(kept, kept * count, stride * side)),
            inverse.reshape(-1, 2, kept).transpose(0, 2, 1).reshape(-1, 2 * kept),
        )

    def __call__(self, maps: tf.Tensor) -> tf.Tensor:
        """Returns [side / stride, side / stride, filters × maps] for [side, side, maps]."""
        side = maps.shape[0]
        kept, _, depth = self.filters.shape
        x = tf.matmul(self.forward, tf.reshape(maps, [side, -1]))
        x = tf.matmul(self.filters, tf.reshape(x, [kept, depth, -1]))
        x = tf.reshape(x, [2 * kept, -1])
        real, imaginary = (tf.matmul(half, x) for half in np.split(self.inverse, 2))
        return tf.reshape(tf.sqrt(tf.square(real) + tf.square(imaginary)), [kept, kept, -1])


def averaging(spectrum: np.ndarray, stride: int) -> np.ndarray:
    """Returns a separable low-pass filter along one axis, as a matrix [side / stride, side].

    `spectrum` is the filter's Fourier transform, [side, side].
    """
    taps = np.fft.ifft(spectrum[0] / np.sqrt(spectrum[0, 0])).real
    places = np.arange(len(taps))
    return taps[np.subtract.outer(places[::stride], places)].astype(np.float32)


def along_both_axes(line: np.ndarray, maps: tf.Tensor) -> tf.Tensor:
    """Returns maps [side, side, maps] with the matrix [new side, side] applied along each side."""
    new_side, side = line.shape
    x = tf.matmul(line, tf.reshape(maps, [side, -1]))
    return tf.matmul(np.tile(line, (new_side, 1, 1)), tf.reshape(x, [new_side, side, -1]))
