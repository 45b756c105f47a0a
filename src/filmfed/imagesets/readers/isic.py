"""ISIC 2018, task 3: folders of JPEG files, and CSV files with one column a diagnosis."""

import dataclasses
from pathlib import Path

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.few_shot import hold_out
from filmfed.imagesets.pixels import FileImages
from filmfed.imagesets.readers.annotations import Annotations, dataset_of
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.manifest import read_manifest
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import list_files


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether ISIC's ground truth is at the path. Under its name, any CSV file counts."""
    return bool(_tables(path, name))


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns ISIC 2018. Without test labels, a fixed fifth of the training images is the test."""
    tables = _tables(path, settings.dataset_name)
    if path.is_file():
        path = path.parent.parent if path.parent.name == path.stem else path.parent
    by_stem = {Path(image).stem: image for image in list_files(path)[0]}
    splits = [_split_of(table) for table in tables]
    if len(set(splits)) < len(splits):
        raise InputError(f"{path} has several CSV files for one split. Point --data_path at one.")
    paths = []
    annotations = Annotations([], [], [])
    for table, split in zip(tables, splits, strict=True):
        listed, more = read_manifest(table, settings, lambda cell: by_stem.get(cell, cell), split)
        paths += listed
        annotations.labels.extend(more.labels)
        annotations.splits.extend(more.splits)
        annotations.clients.extend(more.clients)
    dataset = dataset_of(FileImages(paths), annotations, str(path))
    if dataset.test is None:
        log.info("%s has no test labels. Testing on a fixed fifth of the training images.", path)
        train, test = hold_out(dataset.train, 0.2, seed=0)
        dataset = dataclasses.replace(
            dataset, train=train, test=test, draws=("holding out a fifth to test",)
        )
    return dataset


def _tables(path: Path, name: str | None) -> list[Path]:
    if path.is_file():
        found = [path] if path.suffix.lower() == ".csv" else []
    else:
        below = "*" if name == "isic2018" else "ISIC*"  # Spares other data a search of each class.
        found = sorted([*path.glob("[!.]*.csv"), *path.glob(f"{below}/[!.]*.csv")])
    official = [table for table in found if table.match("ISIC*GroundTruth*")]
    return official or (found if name == "isic2018" else [])


def _split_of(table: Path) -> str:
    return next((name for name in ("validation", "test") if name in table.stem.lower()), "train")


READER = Reader(form="ISIC 2018", read=read, recognises=recognises)
