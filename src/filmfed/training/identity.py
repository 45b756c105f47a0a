"""What a resumed run must find unchanged in its data, wherever the files now lie."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from filmfed.files import digest
from filmfed.imagesets.compact import label_pairs
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.settings import RunSettings

_Config = TypeVar("_Config", bound=DataSettings)
# Run folders store these digests. To change one, give it a new name: a folder accepts a fact that
# it lacks, and keeps it from then on.
_SPLITS = {"train": "training", "validation": "validation", "test": "test"}


def data_identity(dataset: Dataset) -> dict[str, Any]:
    """Facts for `RunFolder.next_config`, whose names say in a refusal what has changed.

    They cover the stored bytes, labels and clients of every example in every split. The examples
    of a large set are read once; after that, only their files' sizes and times are looked at.
    """
    facts: dict[str, Any] = {"class_names": list(dataset.class_names)}
    for name, word in _SPLITS.items():
        split = dataset.splits.get(name)
        clients = split.clients if split else None
        facts[f"{word}_examples"] = examples_digest(split) if split else None
        facts[f"{word}_labels"] = _labels(split) if split else None
        facts[f"{word}_clients"] = None if clients is None else digest(clients.tolist())
    return facts


def data_facts(
    settings: DataSettings, dataset: Dataset, held_out: Mapping[str, object]
) -> DataFacts:
    """Returns what `config.json` records of the data, by which other runs on it are found.

    Args:
      settings: They name the data, unless it was given from Python.
      dataset: Before any records are drawn or held out.
      held_out: By split, whether the run takes it out of the training data.
    """
    keys = []
    if dataset.is_public and settings.dataset_name:
        keys.append(settings.dataset_name)
    else:
        keys.append(digest(np.sort(content_hashes(dataset.train.source, dataset.train.rows))))
    if settings.data_path:
        keys.append(os.path.realpath(os.path.expanduser(settings.data_path)))
    splits = tuple(split for split, is_held_out in held_out.items() if is_held_out)
    return DataFacts(is_public=dataset.is_public, keys=tuple(keys), held_out=splits)


def named_data(settings: DataSettings) -> DataFacts:
    """Returns what the settings alone say of the data, for a sweep. Each of its runs knows more."""
    is_named = bool(settings.dataset_name) and "/" not in str(settings.dataset_name)
    return DataFacts(is_public=settings.benchmark or (is_named and not settings.data_path), keys=())


def given_data(settings: RunSettings, dataset: Dataset | None) -> str | None:
    """For `open_run`: a digest of data in memory, if the run's folder is left to the default."""
    return digest(data_identity(dataset)) if dataset and not settings.output_dir else None


def with_earlier_task(config: _Config, resolved: Mapping[str, Any]) -> _Config:
    """Keeps a resumed run multi-label. The first release took one-hot rows to be so."""
    if resolved.get("multi_label") and not config.task:
        return dataclasses.replace(config, task="multi_label")
    return config


def examples_digest(split: Split) -> str:
    """Of the examples' stored bytes, in order, and of the range that they are read in."""
    return digest(content_hashes(split.source, split.rows), float(split.source.pixel_max or 0))


def _labels(split: Split) -> str:
    coarse = None if split.coarse_labels is None else split.coarse_labels.tolist()
    return digest(split.labels.ndim, *label_pairs(split.labels), coarse)
