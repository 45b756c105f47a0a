"""The 8 by 8 handwritten digits that scikit-learn ships, for the demo."""

import numpy as np

from filmfed.imagesets.dataset import ArrayImages, Dataset, Split
from filmfed.imagesets.few_shot import hold_out
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings

_DARKEST = 16


def read(path: None, settings: DataSettings) -> Dataset:
    """Returns the digits: 75% train, 5% validation and 20% test, the same in every run."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images[..., None] * 255 / _DARKEST).astype(np.uint8)
    rest, test = hold_out(Split.whole(ArrayImages(pixels), digits.target), 0.2, seed=0)
    train, validation = hold_out(rest, 0.05 / 0.8, seed=0)
    return Dataset(train, tuple(map(str, digits.target_names)), validation, test)


READER = Reader(
    form="scikit-learn's digits", read=read, dataset_names=("digits",), fixed_classes=True
)
