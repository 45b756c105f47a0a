"""Sets that TensorFlow Datasets has prepared, read in place from their TFRecord shards."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Source, Split
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tfds import library as tfds_library
from filmfed.imagesets.readers.tfds.tasks import OFFICIAL, TASKS, Task
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.imagesets.storage.tfrecords import Record, RecordImages, scan

PAPER_EXAMPLES = 1_000
_COARSE = "coarse_label"


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path holds a prepared set, or is TFDS's data folder for a known name."""
    if name in TASKS and (path / "downloads").is_dir():
        return True
    return bool(tfds_library.find_prepared(path, TASKS[name].builder if name in TASKS else ""))


def read(path: Path | None, settings: DataSettings) -> Dataset:
    """Returns a prepared set, with the splits and the labels of its task in `TASKS`."""
    if settings.dataset_name in TASKS and TASKS[settings.dataset_name].label is None:
        raise InputError(f"{settings.dataset_name} has no labels. It serves only for pretraining.")
    folder, info, task = _open(path, settings)
    if callable(task.label):
        class_names = list(map(str, range(task.num_classes)))
    elif task.label in info.features and hasattr(info.features[task.label], "names"):
        class_names = info.features[task.label].names
    else:
        raise InputError(f"{folder} has no class labels. Name its task with --dataset_name.")
    if settings.paper_splits:
        splits, draws = _paper_splits(folder, info, task), ["--paper_splits"]
    else:
        splits = {name: _split(folder, info, task, name) for name in task.slices}
        _, start, stop = task.slices["train"]
        draws = [] if stop - start == 100 else [f"taking {stop - start}% of the files' examples"]
    for name, split in splits.items():
        if len(outside := split.labels[(split.labels < 0) | (split.labels >= len(class_names))]):
            raise InputError(
                f"{folder}: {name} has the label {outside[0]}, with {len(class_names)} classes."
            )
    return Dataset.from_splits(splits, class_names, tuple(draws))


def _paper_splits(folder: Path, info: Any, task: Task) -> dict[str, Split]:
    """As in the code of Tobaben et al. (2023). A set with no test split is tested on the rest."""
    stored = task.slices.get("test", task.slices["train"])[0]
    whole = dataclasses.replace(task, slices={"train": ("train", 0, 100), "test": (stored, 0, 100)})
    train = _split(folder, info, whole, "train")
    is_first = np.arange(len(train)) < PAPER_EXAMPLES
    test = train.subset(~is_first) if stored == "train" else _split(folder, info, whole, "test")
    return {"train": train.subset(is_first), "test": test}


def read_unlabelled(
    path: Path | None, settings: DataSettings, split: str
) -> tuple[Source, np.ndarray]:
    """Returns a source and the rows of `split`, or of the training split if there is none."""
    folder, info, task = _open(path, settings)
    if task.label == "label" and "label" not in info.features:
        task = dataclasses.replace(task, label=None)
    start, stop = task.slices.get(split, ("", 0, 0))[1:]
    chosen = _split(folder, info, task, split if start < stop else "train")
    return chosen.source, chosen.rows


def _open(path: Path | None, settings: DataSettings) -> tuple[Path, Any, Task]:
    tfds = tfds_library.import_tfds()
    task = TASKS.get(settings.dataset_name or "")
    root = path or tfds_library.default_root()
    builder = task.builder if task else ""
    folder = tfds_library.find_prepared(root, builder)
    if folder is None and not settings.download:
        raise InputError(
            f"TensorFlow Datasets has not prepared {builder} in {root}. Add --download to fetch "
            "it there, or point --data_path at a copy."
        )
    folder = folder or tfds_library.prepare(root, builder)
    try:
        info = tfds.builder_from_directory(str(folder)).info
    except Exception as error:  # Damaged metadata fails in many ways.
        raise InputError(f"{folder} is not a set of TensorFlow Datasets: {error}") from None
    if task and info.name != builder.partition("/")[0]:
        raise InputError(f"{folder} holds {info.name}, not {builder}.")
    if info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise InputError(f"{folder} is in {info.file_format.value} format. Prepare it as tfrecord.")
    task = task or _task_of(info)
    for stored in {"train", *(stored for stored, _, _ in task.slices.values())}:
        if stored not in info.splits:
            raise InputError(f"{folder} has no {stored} split.")
    return folder, info, task


def _task_of(info: Any) -> Task:
    """For a folder with no name given: the table's only or plain use of it, else its splits."""
    uses = [name for name, task in TASKS.items() if task.builder.partition("/")[0] == info.name]
    if len(uses) == 1 or (uses and not uses[0].startswith("vtab_")):
        return TASKS[uses[0]]
    if uses:
        raise InputError(f"{info.data_dir} serves {' and '.join(uses)}. Give --dataset_name.")
    return Task(info.name, {name: part for name, part in OFFICIAL.items() if name in info.splits})


def _split(folder: Path, info: Any, task: Task, name: str) -> Split:
    stored, start, stop = task.slices[name]
    shards = [str(folder / file_name) for file_name in info.splits[stored].filenames]
    purpose = ("tfds", getattr(task.label, "__name__", task.label))
    build = functools.partial(_index, shards, task, _COARSE in info.features)
    index = cached_index(shards, purpose, build)
    count = info.splits[stored].num_examples
    if len(index["places"]) != count:
        raise InputError(
            f"{folder}: {stored} has {len(index['places']):,} of its {count:,} examples. "
            "Delete the folder and prepare it again."
        )
    source = RecordImages(shards, index["places"], "image", task.gain)
    whole = Split.whole(source, index["labels"], coarse_labels=index.get(_COARSE))
    return whole.subset(np.arange(count * start // 100, count * stop // 100))


def _index(shards: list[str], task: Task, has_coarse: bool) -> Index:
    def labels_of(record: Record) -> tuple[int, int]:
        return label_of(task, record), record.value(_COARSE) if has_coarse else 0

    places, pairs = scan(shards, labels_of)
    labels, coarse = np.array(pairs, np.int64).reshape(-1, 2).T
    index = {"places": places, "labels": labels}
    if has_coarse:
        index[_COARSE] = coarse
    return index


def label_of(task: Task, record: Record) -> int:
    """Returns a record's class under the task, or 0 if the task has no labels."""
    if task.label is None:
        return 0
    return task.label(record) if callable(task.label) else int(record.value(task.label))


READER = Reader(
    form="TensorFlow Datasets",
    read=read,
    recognises=recognises,
    dataset_names=TASKS,
    read_unlabelled=read_unlabelled,
    heeds=("paper_splits",),
    fixed_classes=True,
)
