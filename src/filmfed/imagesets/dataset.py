"""What every reader returns: labelled rows of a source that is decoded on demand."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.imagesets.compact import as_text, chosen_labels, row_blocks


class Source(abc.ABC):
    """Numbered examples, which stay on disk where the format allows.

    Attributes:
      pixel_max: What was read as white, where the format leaves that open.
      doubt: Why it may be misread, and the flag that would settle that. A new run refuses it.
    """

    pixel_max: float | None = None
    doubt: str | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Each example's bytes, in whatever form is quickest to read. They identify it."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes whenever the examples do. Override it if that can be told without reading all."""
        state = hashlib.sha256()
        for content in self.contents(np.arange(len(self))):
            state.update(hashlib.sha256(content).digest())
        return state.hexdigest()[:32]

    @property
    def cache_key(self) -> str:
        """Keys what is cached of the examples. No run folder stores it, so it can be stricter."""
        return self.fingerprint

    def name(self, row: int) -> str:
        """What to call an example in messages and predictions."""
        return str(row)

    def check(self) -> None:  # noqa: B027
        """Finds a corrupt example before training does, where that is cheap."""


class Images(Source):
    """Images by number. A source of your own needs only `__len__` and `image`.

    Attributes:
      common_size: The width and height of every image, where the format fixes them.
    """

    common_size: tuple[int, int] | None = None

    @abc.abstractmethod
    def image(self, row: int) -> Image.Image:
        """The upright 8-bit RGB image, at its own size. Safe to call from many threads."""

    def stored_image(self, row: int) -> Image.Image:
        """The same with no colour profile applied. Stored hashes of images are of this."""
        return self.image(row)

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        return self.decoded_contents(rows)

    def decoded_contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Each image's size and pixels."""
        for row in rows.tolist():
            image = self.stored_image(row)
            yield repr(image.size).encode() + image.tobytes()


class Vectors(Source):
    """Features that the user brings in place of images."""

    width: int

    @abc.abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """float32 [len(rows), width]."""

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        for block in row_blocks((len(rows), self.width)):
            yield from (vector.tobytes() for vector in self.read(rows[block]))


class ArrayImages(Images):
    """uint8 images in memory, [count, height, width, 1 or 3]."""

    def __init__(self, pixels: np.ndarray, pixel_max: float | None = None) -> None:
        self._pixels, self.pixel_max = pixels, pixel_max
        self.common_size = pixels.shape[2], pixels.shape[1]

    def __len__(self) -> int:
        return len(self._pixels)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self._pixels)

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        shape = repr(self._pixels.shape[1:]).encode()
        return (shape + self._pixels[row].tobytes() for row in rows.tolist())

    def image(self, row: int) -> Image.Image:
        pixels = self._pixels[row]
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGB")


@dataclasses.dataclass(frozen=True)
class Split:
    """Some rows of a source. All arrays have one entry an example.

    Attributes:
      source: Where the examples are.
      rows: Each example's row in the source.
      labels: Class indices, or uint8 multi-hot rows. Past 64 MiB, the rows are stored sparsely,
        and indexing gives plain arrays.
      clients: Each example's owner, as strings, if the data says.
      coarse_labels: Indices of superclasses, if the data has them.
    """

    source: Source
    rows: np.ndarray
    labels: np.ndarray
    clients: np.ndarray | None = None
    coarse_labels: np.ndarray | None = None

    @classmethod
    def whole(
        cls,
        source: Source,
        labels: np.ndarray,
        clients: Sequence[str] | np.ndarray | None = None,
        coarse_labels: np.ndarray | None = None,
    ) -> "Split":
        """Every row of a source, with a label each and perhaps a client and a coarse label."""
        return cls(source, np.arange(len(source)), labels, None, coarse_labels).owned_by(clients)

    def owned_by(self, clients: Sequence[str] | np.ndarray | None) -> "Split":
        """The same examples with these owners, whose ids become text."""
        return dataclasses.replace(self, clients=None if clients is None else as_text(clients))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, chosen: np.ndarray) -> "Split":
        """The examples at some positions, or under a mask."""
        return Split(
            self.source,
            self.rows[chosen],
            chosen_labels(self.labels, chosen),
            None if self.clients is None else self.clients[chosen],
            None if self.coarse_labels is None else self.coarse_labels[chosen],
        )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Training data, with validation and test data where there is any.

    Attributes:
      train: What is trained on, and what the guarantee protects.
      class_names: In the order of the labels' indices.
      validation: For choosing settings.
      test: For the final scores.
      draws: Any choice by which the reader cut the training split from a larger set.
      form: What it was read from, such as "folders". It is set once the data has been checked.
      left_out: What the reader found and did not use, in phrases.
      has_declared_classes: Whether the user or the format listed the classes. Otherwise they were
        read off the labels, and a private run accepts them only if none is rare.
      is_public: Whether it is a public benchmark, of which nothing needs protection.
    """

    train: Split
    class_names: tuple[str, ...]
    validation: Split | None = None
    test: Split | None = None
    draws: tuple[str, ...] = ()
    form: str = ""
    left_out: tuple[str, ...] = ()
    has_declared_classes: bool = False
    is_public: bool = False

    def __post_init__(self) -> None:
        if not len(self.train):
            raise InputError("The data has no training examples.")

    @property
    def multi_label(self) -> bool:
        return self.train.labels.ndim == 2

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that are there, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def relabelled(
        self, convert: Callable[[np.ndarray], np.ndarray], class_names: Sequence[str]
    ) -> "Dataset":
        """The same examples, with `convert` applied to each split's labels."""
        splits = {
            name: dataclasses.replace(split, labels=convert(split.labels))
            for name, split in self.splits.items()
        }
        return dataclasses.replace(self.with_splits(splits), class_names=tuple(class_names))

    def with_splits(self, splits: dict[str, Split]) -> "Dataset":
        """The same data set with these splits, by name, in place of its own."""
        return dataclasses.replace(
            self,
            train=splits["train"],
            validation=splits.get("validation"),
            test=splits.get("test"),
        )

    @classmethod
    def from_splits(
        cls, splits: dict[str, Split], class_names: Sequence[str], draws: tuple[str, ...] = ()
    ) -> "Dataset":
        """Takes splits named "train", "validation" and "test". Empty ones count as absent."""
        present = {name: split for name, split in splits.items() if len(split)}
        if "train" not in present:
            raise InputError("The data has no training examples.")
        names = tuple(str(name) for name in class_names)
        return cls(present["train"], names, present.get("validation"), present.get("test"), draws)
