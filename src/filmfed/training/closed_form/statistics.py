"""The mathematics of the closed-form head: what a record sends, and what is made of it."""

import numpy as np
from scipy import special

CENTRE_CLIP = 1.2  # Leaves room for a unit vector and the frequencies of five labels.
_LABEL_WEIGHT = 0.3
_FEW_EXAMPLES = 4
# The assumed distance of each class from the rest, in standard deviations. It scales the logits.
SEPARATION = 3.0


def unit(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Returns the values scaled to an L2 norm of 1, as a whole or along `axis`."""
    return values / np.maximum(np.linalg.norm(values, axis=axis, keepdims=True), 1e-12)


def label_rows(labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns [examples, classes] floats, from class numbers or from multi-label rows."""
    if labels.ndim == 1:
        labels = labels[:, None] == np.arange(classes)
    return labels.astype(np.float32)


def centre_rows(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each example's features and down-weighted labels, [examples, features + classes]."""
    return np.concatenate([features, _LABEL_WEIGHT * labels], 1)


def by_root_of_count(labels: np.ndarray) -> np.ndarray:
    """Returns [classes] weights, so that a user's commonest class does not take the whole clip."""
    return 1 / np.sqrt(np.maximum(labels.sum(0), 1))


def by_count_of_class(labels: np.ndarray) -> np.ndarray:
    """Returns [examples, 1] weights that balance the classes in a user's gradient.

    Each of a class's first few examples counts almost fully.
    """
    return 1 / (labels @ labels.sum(0) + _FEW_EXAMPLES)[:, None]


def signal_share(noisy: np.ndarray, noise: float) -> float:
    """Returns the share of the values' energy that noise of this deviation does not explain."""
    return max(0.0, 1 - noise**2 / max(float(np.mean(np.square(noisy))), 1e-30))


def shrunk_to_mean(noisy: np.ndarray, noise: float) -> np.ndarray:
    """Returns the values shrunk to their mean, by the share of variance that is due to noise."""
    trust = max(0.0, 1 - noise**2 / max(float(noisy.var()), 1e-12))
    return noisy.mean() + trust * (noisy - noisy.mean())


def label_frequencies(noisy: np.ndarray, noise: float) -> np.ndarray:
    """Returns each class's frequency, strictly between 0 and 1.

    `noisy` is the labels' part of the mean of `centre_rows`, and `noise` its standard deviation.
    """
    noisy, noise = noisy / _LABEL_WEIGHT, noise / _LABEL_WEIGHT
    floor = max(1e-4, min(noise, 0.5 / len(noisy)))
    return np.clip(shrunk_to_mean(noisy, noise), floor, 1 - floor)


def whitening(moments: np.ndarray, noise: float, total_variance: float) -> np.ndarray:
    """Returns a [features, features] matrix that whitens centred features.

    It shrinks each direction that stands out of the noise, by the part of its variance that is
    real.

    Args:
      moments: The noised second moments, [features, features].
      noise: The standard deviation of the noise on each of them.
      total_variance: The mean squared norm of a centred feature vector.
    """
    values, vectors = np.linalg.eigh((moments + moments.T).astype(np.float64) / 2)
    # Noise alone has eigenvalues up to this edge. Above it, it inflates them and tilts the vectors.
    edge = max(noise * np.sqrt(2 * len(values)), 1e-9)
    spikes = (np.maximum(values, edge) + np.sqrt(np.maximum(values, edge) ** 2 - edge**2)) / 2
    real = np.where(values > edge, spikes - edge**2 / (4 * spikes), 0)
    average = max(values.mean(), real.mean(), 1e-9)
    variances = (real / average + 1) * total_variance / len(values)
    return ((vectors / np.sqrt(variances)) @ vectors.T).astype(np.float32)


def discriminant(
    class_sums: np.ndarray, frequencies: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a linear discriminant's kernel, [features, classes], and bias, [classes].

    `class_sums` are of whitened features, [features, classes], and only their directions are used.
    """
    kernel = SEPARATION * unit(class_sums, axis=0)
    if multi_label:
        return kernel, special.logit(frequencies) - SEPARATION**2 * (0.5 - frequencies) / 2
    return kernel, np.log(frequencies)
