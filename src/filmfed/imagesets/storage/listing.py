"""Finding the images under a folder, and saying what else is there."""

import os
from collections.abc import Iterator
from pathlib import Path

from filmfed.errors import InputError
from filmfed.imagesets.storage.image_files import SUFFIXES, UNREADABLE_SUFFIXES

_SYSTEM_NAMES = frozenset(("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"))


def is_image(path: str | Path) -> bool:
    """Returns whether the suffix is an image's. Unreadable formats count, so none is skipped."""
    suffix = os.path.splitext(path)[1].lower()
    return suffix in SUFFIXES or suffix in UNREADABLE_SUFFIXES


def has_images(folder: Path) -> bool:
    """Returns whether this is a folder with an image file at any depth."""
    return folder.is_dir() and any(map(is_image, walk(str(folder))))


def list_files(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the sorted paths of the images at any depth, and a phrase on any other files."""
    images: list[str] = []
    others: list[str] = []
    for path in walk(str(folder)):
        if is_image(path):
            images.append(path)
        else:
            others.append(path)
    if not others:
        return images, []
    more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
    return images, [f"{others[0]}{more}, as neither an image nor a folder of images"]


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """Returns a folder's entries, sorted by name, without hidden files and system files."""
    try:
        with os.scandir(folder) as entries:
            visible = [
                entry
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES
            ]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def walk(folder: str, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the paths of the files under a folder, and of empty folders with a final slash.

    It follows links. `ancestors` holds the real paths above, by which a loop of links is refused.
    """
    real = os.path.realpath(folder)
    if real in ancestors:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    entries = entries_of(folder)
    if not entries:
        yield folder + os.sep
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry.path, (*ancestors, real))
        else:
            yield entry.path
