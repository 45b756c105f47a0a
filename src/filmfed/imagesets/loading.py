"""From settings to a data set, through the table of readers."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError, suggestion
from filmfed.imagesets.checks import checked
from filmfed.imagesets.class_names import check_classes_are_public
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.labels import SPLIT_NAMES, one_against_rest, with_classes, with_task
from filmfed.imagesets.lanczos import with_lanczos
from filmfed.imagesets.readers import arrays, digits, folders, isic, leaf, tff_sqlite
from filmfed.imagesets.readers.flair import hdf5 as flair_hdf5
from filmfed.imagesets.readers.flair import parquet as flair_parquet
from filmfed.imagesets.readers.flair import raw as flair_raw
from filmfed.imagesets.readers.flair import records as flair_records
from filmfed.imagesets.readers.registry import Reader, registered_readers
from filmfed.imagesets.readers.tabular import manifest, parquet, table_folder
from filmfed.imagesets.readers.tabular.columns import COLUMN_SETTINGS
from filmfed.imagesets.readers.tfds import sets as tfds_sets
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.hugging_face import snapshot

# The first reader that recognises a path reads it.
_BUILT_IN = (
    arrays.READER,
    leaf.READER,
    flair_raw.READER,
    flair_records.READER,
    flair_hdf5.READER,
    tff_sqlite.READER,
    tfds_sets.READER,
    flair_parquet.READER,
    parquet.READER,
    isic.READER,
    manifest.READER,
    table_folder.READER,
    folders.READER,
    digits.READER,
)
# The settings that a reader must heed if they are given, and what each is for.
_FOR_SOME_FORMS = {
    "use_fine_grained_labels": "FLAIR",
    "paper_splits": "TensorFlow Datasets",
    "pixel_max": "your own arrays and image files",
    **dict.fromkeys(COLUMN_SETTINGS, "a table"),
    "image_dir": "a table of paths",
    **dict.fromkeys(("layout", "encoding"), "folders of images or a table of paths"),
}
_NEEDS_A_PATH = {
    "isic2018": "the folder with its JPEG files and its ground-truth CSV",
    "mini_imagenet": "the folder with one folder per class",
}


def load_dataset(settings: DataSettings, *, federated: bool = False) -> Dataset:
    """Reads the data that the settings name. Images stay on disk where the form allows.

    Args:
      settings: `DataSettings`, or any run's config.
      federated: Whether the name cifar100 means TFF's set, which has clients.

    Returns:
      The data set, with the classes and the task that the settings ask for.

    Raises:
      InputError: If the data is missing, damaged or ambiguous.
    """
    if federated and settings.dataset_name == "cifar100":
        settings = DataSettings.from_recorded(
            settings.recorded() | {"dataset_name": "fed_cifar100"}
        )
    reader, path = _find(settings)
    for name, forms in _FOR_SOME_FORMS.items():
        if getattr(settings, name) and name not in reader.heeds:
            raise InputError(
                f"--{name} is for {forms}, and {path or settings.dataset_name} is not."
            )
    dataset = reader.read(path, settings)
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"The reader of {reader.form} returned a {type(dataset).__name__}, not a Dataset."
        )
    origin = str(path or settings.dataset_name)
    dataset = checked(
        dataset,
        origin,
        reader.form,
        settings.task,
        fixed_classes=reader.fixed_classes,
        classes=settings.listed("classes"),
    )
    # Any data may be given a set's name, or lie in its format. A public set has both.
    asked = settings.dataset_name
    is_named = asked in _NEEDS_A_PATH or (reader.fixed_classes and asked in _dataset_names())
    dataset = dataclasses.replace(dataset, is_public=is_named or settings.benchmark)
    return _as_asked(dataset, settings)


def given_or_loaded(
    given: Dataset | None, settings: DataSettings, *, federated: bool = False
) -> Dataset:
    """Returns a run's data: the set that was `given` from Python, or else `load_dataset`'s.

    The settings of the task, the classes and the resizing apply to a given set too.
    """
    if given is None:
        return load_dataset(settings, federated=federated)
    if not isinstance(given, Dataset):
        raise InputError(
            f"The data must be a Dataset, not a {type(given).__name__}. Make one with from_arrays "
            "or from_dataframe of filmfed.imagesets."
        )
    given = dataclasses.replace(given, is_public=settings.benchmark)  # It may have been changed.
    if given.class_names == (settings.binary_label,):  # It was loaded with these settings.
        return given
    return _as_asked(with_task(given, settings.task) if settings.task else given, settings)


def check_for_run(dataset: Dataset, *, is_private: bool, by_user: bool, is_begun: bool) -> None:
    """Refuses data that would give a wrong or an unsafe model.

    Args:
      dataset: The data, before any records are drawn or held out.
      is_private: Whether the run is private, so that no undeclared class may be rare.
      by_user: Whether a record is a user, and not an example.
      is_begun: Whether the run is being resumed. It then keeps its data and its classes, and gets
        a warning in place of a refusal.
    """
    if dataset.train.source.doubt and not is_begun:
        raise InputError(dataset.train.source.doubt)
    try:
        if is_private:
            check_classes_are_public(dataset, by_user=by_user)
    except InputError as refusal:
        if not is_begun:
            raise
        log.warning("Do not publish this model, but train one in a new --output_dir. %s", refusal)


def _as_asked(dataset: Dataset, settings: DataSettings) -> Dataset:
    if settings.classes:
        dataset = with_classes(dataset, settings.listed("classes"))
    if settings.lanczos_size:
        dataset = with_lanczos(dataset, settings.lanczos_size)
    if settings.binary_label is None:
        return dataset
    return one_against_rest(dataset, settings.binary_label)


def load_unlabelled(
    place: str, split: str = "train", *, download: bool = False, pixel_max: float | None = None
) -> tuple[Source, np.ndarray]:
    """Returns a source and the rows of it to use, for prediction or pretraining.

    Args:
      place: A set's name, or the path of data in any form, of one image, of any folder of
        images, or of a list of paths.
      split: Of data that has splits, the one to take. If it is not there, the training one.
      download: As `--download`.
      pixel_max: As `--pixel_max`.
    """
    if place in _dataset_names() and not os.path.exists(place):
        settings = DataSettings(dataset_name=place, download=download)
    else:
        settings = DataSettings(data_path=place, download=download, pixel_max=pixel_max)
    reader, path = _find(settings)
    split = SPLIT_NAMES.get(split, split)
    if reader.read_unlabelled:
        source, rows = reader.read_unlabelled(path, settings, split)
    else:
        dataset = reader.read(path, settings)
        chosen = dataset.splits.get(split, dataset.train)
        source, rows = chosen.source, chosen.rows
    if not len(rows):
        raise InputError(f"{place} has no {split} examples.")
    return source, rows


def _readers() -> list[Reader]:
    return [*registered_readers(), *_BUILT_IN]


def _dataset_names() -> list[str]:
    return [
        *(name for reader in _readers() for name in reader.dataset_names),
        *_NEEDS_A_PATH,
    ]


def _find(settings: DataSettings) -> tuple[Reader, Path | None]:
    name = settings.dataset_name
    known = _dataset_names()
    path = Path(os.path.abspath(os.path.expanduser(settings.data_path or ".")))
    named = next((reader for reader in _readers() if name in reader.dataset_names), None)
    is_on_hub = not named and "/" in (name or "").strip("/")
    if is_on_hub and (not settings.data_path or (settings.download and not path.is_file())):
        path = snapshot(str(name), path if settings.data_path else None, settings.download)
    elif not settings.data_path:
        if named:
            return named, None
        if name in _NEEDS_A_PATH:
            raise InputError(f"{name} needs --data_path: {_NEEDS_A_PATH[name]}.")
        if name:
            hint = suggestion(name, known) or f" Known: {', '.join(known)}."
            raise InputError(f"--dataset_name={name} is not a known set.{hint}")
        raise InputError("Give --data_path or --dataset_name.")
    try:
        exists = path.exists()
        for reader in _readers() if exists else ():
            if reader.recognises(path, name):
                return reader, path
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    # The reader will fetch the set to this folder, or say how to.
    if named and named is not digits.READER and (path.is_dir() if exists else settings.download):
        return named, path
    if not exists:
        hint = suggestion(str(settings.data_path), known, prefix="the named set ")
        raise InputError(f"There is no file or folder {settings.data_path}.{hint}")
    raise InputError(
        f"{path} is not data in a known form: a .npz file, a manifest, folders of images, "
        "Parquet files, FLAIR, a .sqlite file of TFF, or with --dataset_name a folder of "
        "TensorFlow Datasets."
    )
