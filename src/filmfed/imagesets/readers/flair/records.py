"""FLAIR as TFRecords: `<partition>/<user_id>.tfrecords`, beside `label_to_index.json`."""

from pathlib import Path

from filmfed.errors import InputError
from filmfed.files import read_json
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.readers.flair.index import build_index, dataset_of, label_key, names_by_index
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.index_cache import Index, cached_index
from filmfed.imagesets.storage.tfrecords import Record, RecordImages, scan

_MAPPING = "label_to_index.json"
_PATTERN = "*/[!.]*.tfrecords"


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the folder has FLAIR's mapping of labels, or training TFRecords."""
    return (path / _MAPPING).is_file() or any((path / "train").glob("*.tfrecords"))


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns FLAIR from its TFRecords, in which each file holds one user."""
    key = label_key(settings)
    files = sorted(map(str, path.glob(_PATTERN)))
    if not files:
        raise InputError(f"{path} has no <partition>/<user_id>.tfrecords files.")
    index = cached_index(
        [path / _MAPPING, *files], ("flair records", key), lambda: _index(path, files, key)
    )
    return dataset_of(RecordImages(files, index["places"], "image/encoded_jpeg"), index)


def _index(folder: Path, files: list[str], key: str) -> Index:
    mappings = read_json(folder / _MAPPING)
    mapping = mappings.get(key) if isinstance(mappings, dict) else None
    names = names_by_index(mapping, f"{folder / _MAPPING}: {key}")

    def label_names(record: Record) -> list[str]:
        try:
            return [names[label] for label in record.values(key)]
        except KeyError as error:
            raise InputError(f"{record.where}: the label {error} is not in {_MAPPING}.") from None

    places, labels = scan(files, label_names)
    paths = list(map(Path, files))
    partitions = [paths[number].parent.name for number in places[:, 0].tolist()]
    users = [paths[number].stem for number in places[:, 0].tolist()]
    index = build_index(folder, key, partitions, users, labels, list(names.values()))
    return {**index, "places": places}


READER = Reader(
    form="FLAIR's TFRecords",
    read=read,
    recognises=recognises,
    heeds=("use_fine_grained_labels",),
    fixed_classes=True,
)
