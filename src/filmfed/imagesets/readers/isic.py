"""ISIC 2018, task 3: folders of JPEG files, and CSV files with one column a diagnosis."""

import dataclasses
from pathlib import Path

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.few_shot import hold_out
from filmfed.imagesets.pixels import FileImages
from filmfed.imagesets.readers.annotations import dataset_of
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.readers.tabular.manifest import TABLE_SETTINGS, open_table
from filmfed.imagesets.readers.tabular.table_folder import listed_in_all
from filmfed.imagesets.settings import DataSettings


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether ISIC's ground truth is at the path. Under its name, any CSV file counts."""
    return bool(_tables(path, name))


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns ISIC 2018. Without test labels, a fixed fifth of the training images is the test."""
    tables = _tables(path, settings.dataset_name)
    if path.is_file():
        path = path.parent.parent if path.parent.name == path.stem else path.parent
    splits = [_split_of(table) for table in tables]
    if len(set(splits)) < len(splits):
        raise InputError(f"{path} has several CSV files for one split. Point --data_path at one.")
    opened = {split: open_table(x, settings) for split, x in zip(splits, tables, strict=True)}
    paths, annotations = listed_in_all(opened, path, settings)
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


READER = Reader(form="ISIC 2018", read=read, recognises=recognises, heeds=TABLE_SETTINGS)
