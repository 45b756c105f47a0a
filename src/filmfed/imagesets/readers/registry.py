"""What a reader of data is, and the readers that the user has added."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets import user_readers
from filmfed.imagesets.dataset import Dataset, Source
from filmfed.imagesets.settings import DataSettings


def _no_path(path: Path, dataset_name: str | None) -> bool:
    return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader:
    """Describes one form of data, and how to recognise and read it.

    A reader must treat each record by itself. If one record can change how another is read, as
    when pixels are scaled by the maximum of all images, a run's ε does not hold.

    Attributes:
      form: What messages call the form, such as "a zip archive".
      read: Takes the absolute `data_path` and the settings, and returns the data set. The path is
        None if only a name was given. It should raise `InputError` for what the user can fix.
      recognises: Takes a path that exists and the `dataset_name`, and says if `read` is for it.
      dataset_names: Sets that `read` finds or fetches without a path.
      read_unlabelled: For prediction and pretraining, if the form can do without labels. It also
        takes a split's name, and returns a source and the rows of it to use.
      heeds: Which of the settings that suit only some forms `read` looks at, such as
        "pixel_max". The others are refused.
      fixed_classes: Whether it reads a public set, whose classes and task are known beforehand.
        Its labels are then taken as they are, even if training lacks some classes.
    """

    form: str
    read: Callable[[Any, DataSettings], Dataset]
    recognises: Callable[[Path, str | None], bool] = _no_path
    dataset_names: Collection[str] = ()
    read_unlabelled: Callable[[Any, DataSettings, str], tuple[Source, np.ndarray]] | None = None
    heeds: Collection[str] = ()
    fixed_classes: bool = False


def register_reader(reader: Reader) -> None:
    """Adds a form of data, which is tried before the built-in ones.

    It replaces any registered reader of the same `form`. Ray workers get it with the settings.
    """
    if not isinstance(reader, Reader) or not callable(reader.read):
        raise InputError("register_reader takes a Reader, whose `read` is a function.")
    user_readers.REGISTERED[reader.form] = reader


def registered_readers() -> list[Reader]:
    """Returns the user's readers, the newest first.

    In a worker that did not receive one of them, it raises `InputError`, since the data could be
    misread.
    """
    if user_readers.UNAVAILABLE:
        form, reason = min(user_readers.UNAVAILABLE.items())
        raise InputError(
            f"The reader of {form} cannot be sent to a worker: {reason}. Define it in the main "
            "script or in a module that every host has, or pass the loaded Dataset to `train`."
        )
    return list(reversed(user_readers.REGISTERED.values()))
