"""Temperature scaling (Guo et al., 2017) from one private mean."""

import numpy as np
from scipy import special

from filmfed.training.closed_form.means import CALIBRATION_SCALES, Noisy

CLIP = 1.2  # Leaves room for a gap of 1, and the rises of confidence beside it.
_LEAST_NOISE = 0.005
_OCTAVES = np.log2(CALIBRATION_SCALES)


def confidence_rows(logits: np.ndarray, labels: np.ndarray, multi_label: bool) -> np.ndarray:
    """Returns each example's record for calibration, [examples, scales].

    The first column is its confidence less its accuracy. The others are the rises in confidence
    from each of `CALIBRATION_SCALES` to the next, which are small, and so take far less of the clip
    than a gap at every scale would. `logits` and `labels` are [examples, classes].
    """
    if multi_label:
        is_right = ((logits > 0) == (labels > 0)).mean(1)
        curves = [special.expit(scale * np.abs(logits)).mean(1) for scale in CALIBRATION_SCALES]
    else:
        is_right = labels[np.arange(len(labels)), logits.argmax(1)]
        curves = [special.softmax(scale * logits, 1).max(1) for scale in CALIBRATION_SCALES]
    gap = curves[CALIBRATION_SCALES.index(1)] - is_right
    return np.column_stack([gap, *np.diff(curves, axis=0)])


def calibrating_scale(released: Noisy) -> float:
    """Returns the factor on the logits at which mean confidence equals accuracy.

    `released` is the mean of `confidence_rows`. The more noise it has, the nearer the factor is to
    1.
    """
    gap, rises = released.mean[0], np.maximum(released.mean[1:], 0)
    curve = np.concatenate([[0], np.cumsum(rises)])
    gaps = gap + curve - curve[CALIBRATION_SCALES.index(1)]
    octaves = np.linspace(_OCTAVES[0], _OCTAVES[-1], 129)
    misfit = np.interp(octaves, _OCTAVES, gaps) / max(released.noise, _LEAST_NOISE)
    return float(2 ** octaves[np.argmin(misfit**2 + octaves**2)])
