"""Any `tff.simulation.datasets.ClientData`, without importing TFF."""

import functools
import hashlib
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from filmfed.console import log, progress_bar
from filmfed.errors import InputError
from filmfed.files import cache_directory
from filmfed.imagesets.checks import checked
from filmfed.imagesets.dataset import Dataset, Images, Split
from filmfed.imagesets.labels import checked_labels, indexed_dataset
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.storage.image_files import decode, over_white


def from_client_data(
    train: Any,
    test: Any = None,
    validation: Any = None,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    class_names: Sequence[str] | None = None,
    task: str | None = None,
) -> Dataset:
    """Reads every client once, and keeps the images in a temporary file for random access.

    Args:
      train: The training clients. Their elements are single examples, as mappings or as
        (image, label) pairs. An image is integers from 0 to 255, floats from 0 to 1, or the bytes
        of an image file. A label is an index or a multi-hot row.
      test: The test clients, if any.
      validation: The validation clients, if any.
      image_key: The image's key in a mapping. Default: image, pixels or x.
      label_key: The label's key in a mapping. Default: label, labels or y.
      class_names: The classes' names, in the order of their indices. Default: the indices.
      task: "single_label" or "multi_label". Default: single if every example has one label.
    """
    image_keys = (image_key,) if image_key else ("image", "pixels", "x")
    label_keys = (label_key,) if label_key else ("label", "labels", "y")
    given = {"train": train, "validation": validation, "test": test}
    splits = {
        name: _split(client_data, f"The {name} ClientData", image_keys, label_keys)
        for name, client_data in given.items()
        if client_data is not None
    }
    dataset = indexed_dataset(splits, class_names, "The ClientData")
    return checked(dataset, "The ClientData", "TFF's ClientData", DataSettings(task=task).task)


def _split(data: Any, origin: str, image_keys: Sequence[str], label_keys: Sequence[str]) -> Split:
    images = _SpooledImages()
    labels, coarse, clients = [], [], []
    ids = sorted(data.client_ids)
    with progress_bar("Reading clients", len(ids), "client", delay=2, leave=False) as bar:
        for client in ids:
            where = f"{origin}, client {client}"
            for element in data.create_tf_dataset_for_client(client).as_numpy_iterator():
                features = _features(element, image_keys[0], label_keys[0], where)
                images.append(_pick(features, image_keys, "image_key", where), where)
                labels.append(_pick(features, label_keys, "label_key", where))
                coarse.append(features.get("coarse_label"))
                clients.append(client)
            bar.update()
    if empty := len(ids) - len(set(clients)):
        log.warning("%s: leaving out %d clients that have no examples.", origin, empty)
    if len({np.shape(label) for label in labels}) > 1:
        raise InputError(f"{origin} has labels of several shapes. Use indices or multi-hot rows.")
    has_coarse = all(np.isscalar(label) for label in coarse)
    indices = checked_labels(np.array(labels), f"{origin}'s labels")
    return Split.whole(images, indices, clients, np.array(coarse) if has_coarse else None)


def _features(element: Any, image_key: str, label_key: str, where: str) -> Mapping[str, Any]:
    if isinstance(element, Mapping):
        return element
    if hasattr(element, "_asdict"):
        return dict(element._asdict())
    if isinstance(element, tuple) and len(element) == 2:
        return {image_key: element[0], label_key: element[1]}
    raise InputError(f"{where}: elements must be mappings or (image, label) pairs.")


def _pick(features: Mapping[str, Any], keys: Sequence[str], argument: str, where: str) -> Any:
    for key in keys:
        if key in features:
            return features[key]
    raise InputError(f"{where} has no {keys[0]}. Set {argument} to one of: {', '.join(features)}.")


class _SpooledImages(Images):
    """In a file that has no name, so that it is private and goes when the process does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=cache_directory("spool"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[int, int, tuple[int, ...]]] = []
        self._digest = hashlib.sha256()

    def append(self, image: Any, where: str) -> None:
        shape: tuple[int, ...]
        if isinstance(image, bytes):
            decode(image, where)
            content, shape = image, ()
        else:
            pixels = _eight_bit(np.asarray(image), where)
            content, shape = pixels.tobytes(), pixels.shape
        self._places.append((self._file.tell(), len(content), shape))
        self._digest.update(f"{len(content)}{shape}".encode() + content)
        self._file.write(content)
        self._file.flush()

    def __len__(self) -> int:
        return len(self._places)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:32]

    @property
    def cache_key(self) -> str:
        return f"{self.fingerprint} in sRGB"

    def image(self, row: int) -> Image.Image:
        return self._read(row, use_profile=True)

    def stored_image(self, row: int) -> Image.Image:
        return self._read(row, use_profile=False)

    def _read(self, row: int, use_profile: bool) -> Image.Image:
        offset, length, shape = self._places[row]
        content = os.pread(self._file.fileno(), length, offset)
        if not shape:
            return decode(content, self.name(row), use_profile=use_profile)
        return over_white(Image.fromarray(np.frombuffer(content, np.uint8).reshape(shape)))


def _eight_bit(image: np.ndarray, where: str) -> np.ndarray:
    """The type alone sets the scale, since one dark image says nothing of the others' range."""
    if image.shape[2:] == (1,):
        image = image[..., 0]
    is_picture = image.ndim >= 2 and image.size and image.shape[2:] in ((), (3,), (4,))
    if image.dtype.kind not in "iuf" or not is_picture:
        raise InputError(
            f"{where}: {image.dtype}{list(image.shape)} is not one image. "
            "Pass the ClientData before it is batched or flattened."
        )
    white = 1 if image.dtype.kind == "f" else 255
    if not 0 <= image.min() <= image.max() <= white:
        raise InputError(
            f"{where}: an image runs from {image.min():g} to {image.max():g}, so its pixel range "
            "is unclear. Use integers from 0 to 255, or floats from 0 to 1."
        )
    return np.rint(image * (255 / white)).astype(np.uint8)
