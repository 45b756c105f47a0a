"""From the paths or ids in a table to image files."""

import collections
import functools
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from filmfed.errors import InputError
from filmfed.imagesets.labels import split_in
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.listing import list_files
from filmfed.imagesets.storage.tables import Table


class ImageFinder:
    """Finds each cell's image: at its path, or else as the one image whose path ends so.

    The ending may lack the suffix, so that an id finds its image in any folder.
    """

    def __init__(self, data_folder: Path, settings: DataSettings) -> None:
        self._encoding = settings.encoding
        self._image_dir = _image_dir(data_folder, settings.image_dir)
        self._root = self._image_dir or data_folder
        self._listed: dict[str, tuple[Table, int]] = {}

    def paths(self, table: Table, column: int, folder: Path, split: str = "train") -> list[str]:
        """Returns the file of each row. An image that any table has listed before is refused.

        Args:
          table: The table.
          column: The position of its images.
          folder: Where the table lies.
          split: The table's split, whose folder decides between images of one name.
        """
        paths = []
        for row, cell in enumerate(table.columns[column]):
            if not isinstance(cell, str | int | os.PathLike) or not (cell := str(cell).strip()):
                raise InputError(f"{table.where(row)}: the path is empty, or is not text.")
            try:
                path = self._find(cell.replace("\\", "/"), self._image_dir or folder, split)
            except InputError as error:
                raise InputError(f"{table.where(row)}: {error}") from None
            if path in self._listed:
                other, first = self._listed[path]
                place = f"{table.unit} {table.numbers[first]}" if other is table else other.origin
                raise InputError(
                    f"{table.where(row)} repeats {cell} from {place}. List an image once, with | "
                    "between its labels."
                )
            self._listed[path] = table, row
            paths.append(path)
        return paths

    def _find(self, cell: str, folder: Path, split: str) -> str:
        wanted = os.path.normpath(os.path.join(folder, cell))
        if path := next(filter(os.path.isfile, self._spellings(wanted)), None):
            return path
        ending = unicodedata.normalize("NFC", os.path.normpath(cell))
        if ending.count("/") > 1:  # Paths may begin with the name that the data's folder once had.
            ending = ending if ending in self._by_ending else ending.partition("/")[2]
        found = [] if os.path.isabs(cell) else self._by_ending.get(ending, [])
        if len(found) > 1:
            found = [path for path in found if self._split_of(path) == split] or found
        if not found:
            raise InputError(
                f"there is no file {wanted}. If the images lie elsewhere, give their folder as "
                "--image_dir."
            )
        if len(found) > 1:
            raise InputError(
                f"{cell} could be {found[0]} or {found[1]}. Give the folder that you mean as "
                "--image_dir, or write the whole path."
            )
        return found[0]

    def _spellings(self, path: str) -> Iterator[str]:
        """A file's name may be composed, decomposed as on macOS, or in the table's encoding."""
        yield path
        yield from (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
        if self._encoding:
            yield os.fsdecode(path.encode(self._encoding, "backslashreplace"))

    def _split_of(self, path: str) -> str | None:
        found = split_in(Path(path).relative_to(self._root).parts[0])
        return found[0] if found else None

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        start = len(os.path.join(self._root.parent, ""))
        for path in list_files(self._root)[0]:
            parts = unicodedata.normalize("NFC", path[start:]).split(os.sep)
            for first in range(len(parts)):
                ending = "/".join(parts[first:])
                index[ending].append(path)
                index[os.path.splitext(ending)[0]].append(path)
        return index


def _image_dir(data_folder: Path, given: str | None) -> Path | None:
    """Returns `--image_dir`, which is relative to the working directory or to the data."""
    if not given:
        return None
    places = [Path(given).expanduser(), data_folder / Path(given).expanduser()]
    found = {place.resolve(): place for place in places if os.path.isdir(place)}
    if len(found) != 1:
        fault = f"could be {' or '.join(map(str, found))}" if found else "is not a folder"
        raise InputError(f"--image_dir={given} {fault}. Give its whole path.")
    return Path(os.path.abspath(*found.values()))
