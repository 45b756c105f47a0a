"""FLAIR as Hugging Face's `apple/flair` holds it: Parquet files with a row an image."""

from pathlib import Path

from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.readers.flair.index import build_index, dataset_of, label_key
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.cells import items_in
from filmfed.imagesets.readers.tabular.columns import clients_in, parsed
from filmfed.imagesets.readers.tabular.parquet import declared_labels, first_file, open_set
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.tables import parquet_file

_COLUMNS = {"image", "user_id", "labels", "fine_grained_labels"}


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the first Parquet file of images at the path has FLAIR's columns."""
    if not (first := first_file(path)):
        return False
    with parquet_file(first) as file:
        return _COLUMNS.issubset(file.schema_arrow.names)


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns FLAIR from its Parquet files."""
    key = label_key(settings)
    titles = DataSettings(image_column="image", label_column=key, client_column="user_id")
    found = open_set(path, titles)
    found.images.uses_profiles = False  # As in FLAIR's other forms.
    table, column = found.table, found.columns["label"]
    names = found.class_names.get(key, [])
    labels = declared_labels(table, column, names) if names else parsed(table, column, items_in)
    users = clients_in(table, found.columns, found.splits)
    return dataset_of(found.images, build_index(path, key, found.splits, users, labels, names))


READER = Reader(
    form="FLAIR's Parquet files",
    read=read,
    recognises=recognises,
    heeds=("use_fine_grained_labels",),
    fixed_classes=True,
)
