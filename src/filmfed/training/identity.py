"""What a run records of its data and its backbone, and must find unchanged when it resumes."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.files import digest
from filmfed.imagesets.compact import label_pairs
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.privacy.plan import Draw
from filmfed.privacy.public_facts import PublicFacts
from filmfed.runs import migrations
from filmfed.runs.disclosure import DataFacts

if TYPE_CHECKING:
    from filmfed.training.task import Task

# Run folders store these digests. To change one, give it a new name: a folder accepts a fact that
# it lacks, and keeps it from then on.
_SPLITS = {"train": "training", "validation": "validation", "test": "test"}


def data_identity(dataset: Dataset) -> dict[str, Any]:
    """Returns digests of the data, whose names say in a refusal what has changed.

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


def identity_of(
    task: "Task", train: Split, validation: Split | None = None, test: Split | None = None
) -> dict[str, Any]:
    """Returns what a resumed run on these splits must find unchanged, wherever its files lie."""
    used = dataclasses.replace(task.dataset, train=train, validation=validation, test=test)
    extractor = task.asked_extractor
    is_portable = extractor is not None and extractor.weights_fingerprint
    return {
        **data_identity(used),
        **migrations.former_digests(train),
        "backbone": extractor.fingerprint if extractor and is_portable else None,
    }


def description_of(task: "Task", data: DataSettings) -> dict[str, Any]:
    """Returns what else `config.json` records of a run's data and its backbone."""
    path = task.spec.backbone.restore_model_path
    if path and os.path.exists(os.path.expanduser(path)):
        path = str(Path(path).expanduser().absolute())
    return {
        "backbone_path": path,
        "model_type": task.extractor.model_type if task.extractor else "features",
        "image_size": task.extractor.image_size if task.extractor else None,
        "dataset": data.dataset_name or Path(data.data_path or "own data").stem,
        "class_names": task.dataset.class_names,
        "multi_label": task.dataset.multi_label,
    }


def draw_from(dataset: Dataset, resolved: Mapping[str, Any]) -> Draw:
    """Returns how a draw of this data's records is accounted, in a run that has resolved this."""
    if migrations.has_former_draw(resolved):
        return Draw.NONE
    return Draw.FROM_PUBLIC_DATA if dataset.is_public else Draw.FROM_PRIVATE_DATA


def public_facts(
    dataset: Dataset, population: int, draws: Sequence[str], *, turns_by_id: bool = False
) -> PublicFacts:
    """Returns what a guarantee takes to be public.

    Args:
      dataset: The run's data.
      population: The number of its training records.
      draws: The draws that the run made and that ε does not cover, after any of the reader.
      turns_by_id: Whether a record's place in the population sets when it takes part.
    """
    return PublicFacts(
        population=population,
        class_names=tuple(dataset.class_names),
        task="multi_label" if dataset.multi_label else "single_label",
        pixel_max=dataset.train.source.pixel_max,
        draws=(*dataset.draws, *draws),
        turns_by_id=turns_by_id,
    )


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
    digests = {}
    if dataset.is_public and settings.dataset_name:
        keys.append(settings.dataset_name)
    else:
        keys.append(digest(np.sort(content_hashes(dataset.train.source, dataset.train.rows))))
        digests = data_identity(dataset)
    if settings.data_path:
        keys.append(os.path.realpath(os.path.expanduser(settings.data_path)))
    splits = tuple(split for split, is_held_out in held_out.items() if is_held_out)
    return DataFacts(
        is_public=dataset.is_public, keys=tuple(keys), held_out=splits, digests=digests
    )


def examples_digest(split: Split) -> str:
    """Returns a digest of the examples' stored bytes, in order, and of their value of white."""
    return digest(content_hashes(split.source, split.rows), float(split.source.pixel_max or 0))


def _labels(split: Split) -> str:
    coarse = None if split.coarse_labels is None else split.coarse_labels.tolist()
    return digest(split.labels.ndim, *label_pairs(split.labels), coarse)
