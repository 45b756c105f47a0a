"""From settings to a data set."""

from pathlib import Path

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.arrays import read_arrays
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.digits import read_digits
from filmfed.imagesets.labels import one_against_rest
from filmfed.imagesets.settings import DataSettings


def load_dataset(settings: DataSettings, *, federated: bool = False) -> Dataset:
    if settings.data_path:
        dataset = read_arrays(Path(settings.data_path))
    elif settings.dataset_name == "digits":
        dataset = read_digits()
    else:
        raise InputError("Give --data_path or --dataset_name.")
    return one_against_rest(dataset, settings.binary_label) if settings.binary_label else dataset


def load_unlabelled(place: str, split: str = "train") -> tuple[Source, np.ndarray]:
    named = place == "digits"
    dataset = load_dataset(DataSettings(dataset_name=place) if named else DataSettings(data_path=place))
    chosen = getattr(dataset, split) or dataset.train
    return chosen.source, chosen.rows
