"""Whether a backbone may run in bfloat16, as --mixed_precision asks."""

import numpy as np
from PIL import Image

from filmfed.backend import tf
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.placement import Placement
from filmfed.models.extractor import Extractor

_LARGEST_ERROR = 0.05  # A ResNet's features move by up to 2%, and MobileNet's by 10% or more.


def why_not_bfloat16(mixed: Extractor, exact: Extractor, placement: Placement) -> str | None:
    """Returns the reason to stay in float32, or None if bfloat16 is accurate enough.

    It compares `mixed` and `exact`, one backbone in the two precisions, on public photographs, so
    that no private record decides.
    """
    if not placement.has_gpu:  # There XLA turns a ResNet's bfloat16 features into infinities.
        return "--mixed_precision is for GPUs."
    images = _photographs(exact.image_size)
    found, expected = (
        FlatFunction(placement, lambda x, each=each: each.features(x, {}))(images).numpy()
        for each in (mixed, exact)
    )
    if np.linalg.norm(found - expected) <= _LARGEST_ERROR * np.linalg.norm(expected):
        return None
    return f"In bfloat16, this backbone's features are more than {_LARGEST_ERROR:.0%} off."


def _photographs(size: int) -> tf.Tensor:
    from sklearn.datasets import load_sample_images

    photographs = map(Image.fromarray, load_sample_images().images)
    return tf.constant(np.array([each.resize((size, size)) for each in photographs]))
