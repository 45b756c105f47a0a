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
    """Holds examples by row number. They stay on disk where the format allows.

    Attributes:
      pixel_max: What was read as white, where the format leaves that open.
      doubt: Why the examples may be misread, and which flag would settle it. A new run refuses
        a source that has one.
    """

    pixel_max: float | None = None
    doubt: str | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the bytes that identify the example at each row, in the form quickest to read."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the examples do, and that run folders store.

        By default it reads every example, so override it where there is a quicker way.
        """
        state = hashlib.sha256()
        for content in self.contents(np.arange(len(self))):
            state.update(hashlib.sha256(content).digest())
        return state.hexdigest()[:32]

    @property
    def cache_key(self) -> str:
        """The key of what is cached of the examples. No run stores it, so it can be stricter."""
        return self.fingerprint

    def name(self, row: int) -> str:
        """Returns what messages and predictions call the example at a row."""
        return str(row)

    def check(self) -> None:  # noqa: B027
        """Raises `InputError` for a corrupt example before training, where that is cheap."""


class Images(Source):
    """Holds images by row number. A source of your own needs only `__len__` and `image`.

    Attributes:
      common_size: The width and height of every image, where the format fixes them.
      is_sound: Whether every image is known to decode. If not, a new run tries those that it uses.
    """

    common_size: tuple[int, int] | None = None
    is_sound = False

    @abc.abstractmethod
    def image(self, row: int) -> Image.Image:
        """Returns the upright 8-bit RGB image at its own size. It must be thread-safe."""

    def stored_image(self, row: int) -> Image.Image:
        """Returns the image with no colour profile applied, which is what stored hashes cover."""
        return self.image(row)

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the decoded contents, unless a subclass has a quicker form."""
        return self.decoded_contents(rows)

    def decoded_contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the size and the pixels of the image at each row, as bytes."""
        for row in rows.tolist():
            image = self.stored_image(row)
            yield repr(image.size).encode() + image.tobytes()


class Vectors(Source):
    """Holds feature vectors of one `width`, which the user brings in place of images."""

    width: int

    @abc.abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns the vectors at these rows, as float32 [len(rows), width]."""

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the bytes of each float32 vector."""
        for block in row_blocks((len(rows), self.width)):
            yield from (vector.tobytes() for vector in self.read(rows[block]))


class ArrayImages(Images):
    """Holds uint8 images in memory, as [count, height, width, 1 or 3]."""

    is_sound = True

    def __init__(self, pixels: np.ndarray, pixel_max: float | None = None) -> None:
        self._pixels, self.pixel_max = pixels, pixel_max
        self.common_size = pixels.shape[2], pixels.shape[1]

    def __len__(self) -> int:
        return len(self._pixels)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all the pixels."""
        return digest(self._pixels)

    def contents(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields the shape and the pixels of each image, as bytes."""
        shape = repr(self._pixels.shape[1:]).encode()
        return (shape + self._pixels[row].tobytes() for row in rows.tolist())

    def image(self, row: int) -> Image.Image:
        """Returns the image at a row, with a grey one converted to RGB."""
        pixels = self._pixels[row]
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGB")


@dataclasses.dataclass(frozen=True)
class Split:
    """Selects some rows of a source, with their labels. Every array has one entry an example.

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
        """Returns a split of every row of a source. The other arguments have one entry a row."""
        return cls(source, np.arange(len(source)), labels, None, coarse_labels).owned_by(clients)

    def owned_by(self, clients: Sequence[str] | np.ndarray | None) -> "Split":
        """Returns the same examples with these clients, whose ids become text, or with none."""
        return dataclasses.replace(self, clients=None if clients is None else as_text(clients))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, chosen: np.ndarray) -> "Split":
        """Returns the examples that `chosen` selects, by their positions or as a boolean mask."""
        return Split(
            self.source,
            self.rows[chosen],
            chosen_labels(self.labels, chosen),
            None if self.clients is None else self.clients[chosen],
            None if self.coarse_labels is None else self.coarse_labels[chosen],
        )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Holds the training data, with validation and test data where there is any.

    Attributes:
      train: What is trained on, and what the guarantee protects.
      class_names: The names, in the order of the labels' indices.
      validation: The split for choosing hyperparameters.
      test: The split for the final scores.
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
        """Whether the labels are multi-hot rows, and not class indices."""
        return self.train.labels.ndim == 2

    @property
    def num_classes(self) -> int:
        """The number of classes, including any that no example has."""
        return len(self.class_names)

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that have examples, under "train", "validation" and "test"."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def relabelled(
        self, convert: Callable[[np.ndarray], np.ndarray], class_names: Sequence[str]
    ) -> "Dataset":
        """Returns the same examples with new classes, and `convert` applied to their labels."""
        splits = {
            name: dataclasses.replace(split, labels=convert(split.labels))
            for name, split in self.splits.items()
        }
        return dataclasses.replace(self.with_splits(splits), class_names=tuple(class_names))

    def with_splits(self, splits: dict[str, Split]) -> "Dataset":
        """Returns the same data set with these splits, by name, in place of its own."""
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
        """Builds a data set from "train", "validation" and "test". Empty splits are dropped."""
        present = {name: split for name, split in splits.items() if len(split)}
        if "train" not in present:
            raise InputError("The data has no training examples.")
        names = tuple(str(name) for name in class_names)
        return cls(present["train"], names, present.get("validation"), present.get("test"), draws)
