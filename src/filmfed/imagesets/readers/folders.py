"""Folders laid out as `class/image` or `client/class/image`, perhaps with a level of splits."""

import collections
import functools
import os
from collections.abc import Collection
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.checks import some_of
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.labels import SPLIT_NAMES, split_in, split_named
from filmfed.imagesets.pixels import FileImages, checked_images
from filmfed.imagesets.readers.annotations import Annotations, clean, dataset_of
from filmfed.imagesets.readers.layout import Layout
from filmfed.imagesets.readers.registry import Reader
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import entries_of, has_images, is_image, list_files

_LAYOUTS = (
    "Use [split/]class/image or [split/]client/class/image, state another form as --layout, or "
    "give a CSV manifest."
)
_KINDS_OF_FILE = ("image", "images", "img", "imgs", "jpegimages")
_ORDINARY_NAMES = {"client": ("dev", "val"), "class": ("dev", "valid")}

_Folders = tuple[str, ...]  # Those that lead to an image.


class _Meaning(NamedTuple):
    """What those folders say of it. The client may be empty."""

    labels: tuple[str, ...]
    split: str
    client: str


def recognises(path: Path, name: str | None) -> bool:
    """Returns whether the path is an image file, or a folder with images at any depth."""
    return has_images(path) or (path.is_file() and is_image(path))


def read(path: Path, settings: DataSettings) -> Dataset:
    """Returns the images under a path, with the labels, clients and splits of their folders."""
    if path.is_file():
        raise InputError(f"{path} is one image, with no label. {_LAYOUTS}")
    if settings.dataset_name == "mini_imagenet":
        path = _without_other_classes(path)
    images, left_out = list_files(path)
    start = len(os.path.join(path, ""))
    folders_of = functools.cache(functools.partial(_folders_in, path, settings.encoding))
    parents = [folders_of(os.path.dirname(image[start:])) for image in images]
    if settings.layout:
        return _as_laid_out(path, images, parents, left_out, settings)
    level, splits = _level_of_splits(path, set(parents))

    if level == 0:
        parents = _without_doubled_folders(parents)
        # Images that lie straight in a folder beside `train` have no class.
        counts = collections.Counter(folders[0] for folders in parents if folders)
        nested = {folders[0] for folders in parents if len(folders) > 1}
        flat = [name for name in counts if name not in nested and splits.get(name) != "train"]
        left_out += [
            f"the {counts[name]:,} images of {path / name}, with no class" for name in flat
        ]
        kept = [not folders or folders[0] not in flat for folders in parents]
        images, parents = list(compress(images, kept)), list(compress(parents, kept))
        if not images:
            raise InputError(f"{path} has no labelled training images. {_LAYOUTS}")

    meanings = _meanings(path, images, parents, level, splits)
    return _dataset(path, images, [meanings[folders] for folders in parents], left_out, settings)


def _folders_in(path: Path, encoding: str | None, parent: str) -> _Folders:
    try:
        return Path(os.fsencode(parent).decode(encoding or "utf-8")).parts
    except UnicodeError:
        raise InputError(
            f"{path}: the folder {parent!a} is not named in {encoding or 'UTF-8'}. Rename it, or "
            "name its encoding, as in --encoding=cp1252."
        ) from None


def _as_laid_out(
    path: Path,
    images: list[str],
    parents: list[_Folders],
    left_out: list[str],
    settings: DataSettings,
) -> Dataset:
    layout = Layout.parse(settings.layout)
    examples = dict(zip(parents, images, strict=True))
    found = {folders: layout.roles_of(folders, image) for folders, image in examples.items()}
    meanings = {
        folders: _Meaning((roles["class"],), roles.get("split", "train"), roles.get("client", ""))
        for folders, roles in found.items()
        if roles and "class" in roles
    }
    if not meanings:
        raise InputError(
            f"{layout} gives no class to {images[0]} or any other image. Each level is split, "
            "client, class, * or a folder's own name, and one of them is class."
        )
    kept = list(compress(images, [folders in meanings for folders in parents]))
    if others := len(images) - len(kept):
        left_out = [*left_out, f"{others:,} images in folders that {layout} does not name"]
    return _dataset(path, kept, [meanings[x] for x in parents if x in meanings], left_out, settings)


def _dataset(
    path: Path,
    images: list[str],
    meanings: list[_Meaning],
    left_out: list[str],
    settings: DataSettings,
) -> Dataset:
    labels, splits, clients = map(list, zip(*meanings, strict=True))
    if len(set(labels)) == 1:
        raise InputError(f"{path} has only one class folder, {labels[0][0]}. {_LAYOUTS}")
    source = FileImages(images, settings.pixel_max)
    return dataset_of(source, Annotations(labels, splits, clients), str(path), left_out)


def read_unlabelled(path: Path, settings: DataSettings, split: str) -> tuple[Source, np.ndarray]:
    """Returns a source and all its rows: one image, or the images under a folder.

    If the folder has splits, they are those of `split`, or else of the training split.
    """
    if path.is_file():
        return checked_images([str(path)], settings.pixel_max), np.arange(1)
    if folders := _split_folders(path):
        path = folders.get(split, folders["train"])
        log.info("Reading the images of %s.", path)
    images, left_out = list_files(path)
    for part in left_out:
        log.warning("Left out: %s.", part)
    return checked_images(images, settings.pixel_max), np.arange(len(images))


def _splits_among(names: Collection[str]) -> dict[str, str]:
    """The folders that name splits in one style, such as `training_set` and `test_set`.

    That takes a training split and another, since `train_station` and `test_tube` are classes.
    """
    styles: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in sorted(names):
        if found := split_in(name):
            split, style = found
            styles[style][name] = split
    pairs = (found for found in styles.values() if {"train"} < set(found.values()))
    return {name: split for found in pairs for name, split in found.items()}


def top_splits(path: Path) -> dict[str, str]:
    """Returns the split of each folder in `path` that is one. A lone `train` counts here."""
    names = [entry.name for entry in entries_of(path) if entry.is_dir()]
    if found := _splits_among(names):
        return found
    found = {name: "train" for name in names if SPLIT_NAMES.get(name.lower()) == "train"}
    # Beside other classes, a folder of bare images named "train" is one of locomotives.
    is_bare = not any(entry.is_dir() for name in found for entry in entries_of(path / name))
    return {} if is_bare and len(names) > len(found) else found


def _split_folders(path: Path) -> dict[str, Path]:
    return {split: path / name for name, split in top_splits(path).items()}


def _level_of_splits(path: Path, parents: set[_Folders]) -> tuple[int | None, dict[str, str]]:
    """How deep the folders of splits lie, if there are any, and what each one's name means."""
    if splits := top_splits(path):
        return 0, splits
    for level in (1, 2):
        if splits := _splits_among({folders[level] for folders in parents if len(folders) > level}):
            return level, splits
    return None, {}


def _without_doubled_folders(parents: list[_Folders]) -> list[_Folders]:
    """Unpacking `train.zip` into a folder of its name gives `train/train`, with nothing beside."""
    plain = {folders[0] for folders in parents if folders and folders[1:2] != folders[:1]}
    return [folders if not folders or folders[0] in plain else folders[1:] for folders in parents]


def _meanings(
    path: Path,
    images: list[str],
    parents: list[_Folders],
    level: int | None,
    splits: dict[str, str],
) -> dict[_Folders, _Meaning]:
    counts = collections.Counter(parents)
    inner, split_of = {}, {}
    for folders in counts:
        if level is None:
            inner[folders], split_of[folders] = folders, "train"
        elif len(folders) <= level:
            inner[folders], split_of[folders] = (), "train"
        else:
            inner[folders] = folders[:level] + folders[level + 1 :]
            split_of[folders] = splits.get(folders[level]) or split_named(folders[level], str(path))
    # Each split has a depth of its own, as only the training images may have clients.
    depths: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for folders, count in counts.items():
        depths[split_of[folders]][len(inner[folders])] += count
    depth = {split: found.most_common(1)[0][0] for split, found in depths.items()}

    meanings = {}
    for folders, names in inner.items():
        if len(names) != depth[split_of[folders]] or len(names) not in (1, 2):
            image = images[parents.index(folders)]
            raise InputError(f"{image} is at the wrong depth, so its class is unclear. {_LAYOUTS}")
        client = clean(names[0]) if len(names) == 2 else ""
        meanings[folders] = _Meaning((clean(names[-1]),), split_of[folders], client)
    layout = ["client", "class"][-depth.get("train", 1) :]
    if level is None:
        _refuse_stray_splits(path, meanings.values(), Layout(tuple(layout)))
    else:
        layout.insert(level, "split")
    _refuse_kinds_of_file(path, [x for x in counts if split_of[x] == "train"], layout)
    if level or depth.get("train") == 2:
        log.info("Reading %s as %s/image.", path, "/".join(layout))
    return meanings


def _refuse_kinds_of_file(path: Path, parents: list[_Folders], layout: list[str]) -> None:
    """In `CLASS/images` beside `CLASS/masks`, the true classes would be read as clients."""
    for folders in parents:
        for place, name in enumerate(folders):
            if name.lower() in _KINDS_OF_FILE:
                meant = ["class" if role == "client" else role for role in layout]
                meant[place] = name
                advice = f"To read only such folders, give {Layout(tuple(meant))}. "
                raise InputError(
                    f"{path}: a folder named {name} does not look like a {layout[place]}. "
                    f"{advice if 'class' in meant else ''}If it is one, give "
                    f"{Layout(tuple(layout))}."
                )


def _refuse_stray_splits(path: Path, meanings: Collection[_Meaning], layout: Layout) -> None:
    """A folder of test images would otherwise be trained on, as one more client or class."""
    clients = {meaning.client for meaning in meanings if not any(map(str.isdigit, meaning.client))}
    classes = {meaning.labels[0] for meaning in meanings}
    strays = {
        "client": [name for name in clients if (found := split_in(name)) and found[0] != "train"],
        "class": [name for name in classes if split_in(name) in (("test", ""), ("validation", ""))],
    }
    for role, names in strays.items():
        listed = some_of(sorted(names))
        if any(name.lower().split()[0] not in _ORDINARY_NAMES[role] for name in names):
            raise InputError(
                f"{path}: {listed} could be a split or a {role}. Name the splits train, val and "
                f"test, or give {layout} if it is a {role}."
            )
        if names:
            log.warning("%s: reading %s as a %s, not as a split.", path, listed, role)


def _without_other_classes(path: Path) -> Path:
    """Mini-ImageNet's usual splits divide its classes, not its images."""
    folders = _split_folders(path)
    classes = [{entry.name for entry in entries_of(folder)} for folder in folders.values()]
    if len(classes) < 2 or set.intersection(*classes):
        return path
    log.info("Reading only %s: the other splits have other classes.", folders["train"])
    return folders["train"]


READER = Reader(
    form="folders",
    read=read,
    recognises=recognises,
    read_unlabelled=read_unlabelled,
    heeds=("pixel_max", "layout", "encoding"),
)
