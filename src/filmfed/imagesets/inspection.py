"""How data was understood: a line for every run, and a report with a sheet of sample images."""

import dataclasses
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from filmfed.errors import InputError
from filmfed.files import write_atomically
from filmfed.imagesets.checks import class_counts, some_of
from filmfed.imagesets.class_names import FEWEST_RECORDS, holders_by_class
from filmfed.imagesets.compact import label_pairs
from filmfed.imagesets.dataset import Dataset, Images, Split
from filmfed.imagesets.pixels import load_images
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.keys import generator

NOT_PRIVATE = "This output is not private: it shows the data itself, with no noise."
_MOST_DECODED = 100_000
_GROUPS_SHOWN = 5
_CLASSES_LISTED = 100
_SHEET_CLASSES, _SHEET_COLUMNS = 12, 8


@dataclasses.dataclass(frozen=True)
class Example:
    """Identifies an example by its split, its client if it has one, and its name."""

    split: str
    client: str | None
    name: str

    def __str__(self) -> str:
        owner = f", client {self.client!r}" if self.client else ""
        return f"{self.name} ({self.split}{owner})"


def summary(dataset: Dataset) -> str:
    """Returns one line with the form, the size of each split, the classes and the clients."""
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    kind = "images" if isinstance(dataset.train.source, Images) else "feature vectors"
    task = "multi-label" if dataset.multi_label else "one label each"
    owners = dataset.train.clients
    clients = "no clients" if owners is None else f"{len(set(owners.tolist())):,} training clients"
    return (
        f"Data from {dataset.form or 'Python'}: {sizes} {kind}; {dataset.num_classes:,} classes, "
        f"{task}; {clients}."
    )


def describe(dataset: Dataset) -> str:
    """Returns a report of the splits, classes and clients, what was left out, and any copies.

    It is computed from the data without noise, so it is not private.
    """
    lines = [summary(dataset), f"Classes: {some_of(map(repr, dataset.class_names))}"]
    for name, split in dataset.splits.items():
        lines += ["", f"{name.capitalize()}: {len(split):,} examples"]
        lines += [f"  {line}" for line in _describe_split(dataset, split)]
    lines += ["", f"Left out: {'; '.join(dataset.left_out) or 'nothing'}."]
    lines += [*_describe_copies(dataset), "", NOT_PRIVATE]
    return "\n".join(lines)


def _spread(counts: np.ndarray) -> str:
    return f"least {counts.min():,}, median {np.median(counts):,g}, most {counts.max():,}"


def _describe_split(dataset: Dataset, split: Split) -> Iterator[str]:
    counts = class_counts(split, dataset.num_classes)
    names = dataset.class_names
    rarest, commonest = names[counts.argmin()], names[counts.argmax()]
    extremes = f" (rarest {rarest!r}, commonest {commonest!r})" if np.ptp(counts) else ""
    yield f"Examples per class: {_spread(counts)}{extremes}"
    if dataset.multi_label:
        labels = np.bincount(label_pairs(split.labels)[0], minlength=len(split))
        yield f"Labels per example: {_spread(labels)}"
    if split.clients is None:
        return
    ids, sizes = np.unique(split.clients, return_counts=True)
    yield f"Clients: {len(ids):,}. Examples per client: {_spread(sizes)}"
    if split is dataset.train:
        yield from _describe_holders(dataset)
    elif dataset.train.clients is not None:
        shared = set(ids.tolist()).intersection(dataset.train.clients.tolist())
        yield f"Clients who are also in the training split: {len(shared):,}"


def _describe_holders(dataset: Dataset) -> Iterator[str]:
    counts = holders_by_class(dataset.train, dataset.num_classes)
    yield "Users who hold each class, the rarest first:"
    for index in np.argsort(counts, kind="stable")[:_CLASSES_LISTED].tolist():
        yield f"  {dataset.class_names[index]!r}: {counts[index]:,}"
    if (more := len(counts) - _CLASSES_LISTED) > 0:
        yield f"  and {more:,} more, with up to {counts.max():,} users"
    if counts.min() < FEWEST_RECORDS and not dataset.has_declared_classes:
        yield f"A class has fewer than {FEWEST_RECORDS} users, so a private run needs --classes."


def _describe_copies(dataset: Dataset) -> Iterator[str]:
    decoded = sum(map(len, dataset.splits.values())) <= _MOST_DECODED
    groups = find_copies(dataset, decoded=decoded)
    kinds = {
        "in two splits": (lambda example: example.split, "They inflate the scores."),
        "under two clients": (lambda example: example.client, "ε protects each client alone."),
    }
    for kind, (place, harm) in kinds.items():
        places = ({place(example): example for example in reversed(group)} for group in groups)
        found = [[e for at, e in reversed(group.items()) if at is not None] for group in places]
        found = [examples for examples in found if len(examples) > 1]
        yield f"Examples that occur {kind}: " + (f"{len(found):,}. {harm}" if found else "none.")
        yield from (f"  {examples[0]} = {examples[1]}" for examples in found[:_GROUPS_SHOWN])
    if not decoded:
        yield "In a set this large, only copies with the same stored bytes are found."


def find_copies(dataset: Dataset, *, decoded: bool = True) -> list[list[Example]]:
    """Returns the groups of examples that have the same pixels, across all splits.

    If `decoded` is false, it compares their stored bytes instead, which is quicker.
    """
    splits = list(dataset.splits.items())
    hashes = np.concatenate([content_hashes(s.source, s.rows, decoded=decoded) for _, s in splits])
    starts = [0, *itertools.accumulate(len(split) for _, split in splits)]
    _, group_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    groups: dict[int, list[Example]] = {}
    for (name, split), start in zip(splits, starts, strict=False):
        for position in np.flatnonzero(sizes[group_of[start : start + len(split)]] > 1):
            client = None if split.clients is None else str(split.clients[position])
            example = Example(name, client, split.source.name(int(split.rows[position])))
            groups.setdefault(group_of[start + position], []).append(example)
    return list(groups.values())


def save_sheet(
    dataset: Dataset, path: Path, size: int, *, augment: bool = False, seed: int = 0
) -> None:
    """Saves a PNG file of training images as a model gets them, with a row a class.

    Args:
      dataset: The data, which must hold images.
      path: Where to write. Only its owner can read the file.
      size: The side that images are resized to.
      augment: Whether to crop and flip them.
      seed: The seed that chooses the images, and the classes if there are many.
    """
    from matplotlib.figure import Figure

    train = dataset.train
    rng = generator(seed, "sheet")
    if not isinstance(train.source, Images):
        raise InputError("A sheet needs images, and this data holds feature vectors.")
    positions, classes = label_pairs(train.labels)
    shown = np.sort(rng.permutation(np.unique(classes))[:_SHEET_CLASSES])
    figure = Figure(figsize=(1.5 * _SHEET_COLUMNS, 1.8 * len(shown) + 0.4), layout="constrained")
    figure.suptitle(NOT_PRIVATE)
    for label, axes in zip(
        shown, figure.subplots(max(len(shown), 1), squeeze=False)[:, 0], strict=False
    ):
        chosen = rng.permutation(positions[classes == label])[:_SHEET_COLUMNS]
        images = load_images(train.source, train.rows[chosen], size, chosen if augment else None)
        gap = max(1, size // 32)
        strip = Image.new("RGB", (_SHEET_COLUMNS * (size + gap), size), "white")
        for column, image in enumerate(images):
            strip.paste(Image.fromarray(image), (column * (size + gap), 0))
        axes.imshow(strip)
        axes.set_title(dataset.class_names[label][:80], loc="left", parse_math=False)
        axes.set_axis_off()
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120)
    write_atomically(path, content.getvalue())
