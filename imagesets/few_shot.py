"""Seeded draws of examples. With one seed, a smaller draw is part of a larger one."""

from collections.abc import Sequence

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.dataset import Split
from filmfed.keys import generator


def draw_shots(
    split: Split, class_names: Sequence[str], examples_per_class: int, seed: int
) -> Split:
    """The same number of examples of every class, in file order."""
    if split.labels.ndim != 1:
        raise InputError(
            "--examples_per_class needs one label an image, and this data is multi-label. "
            "Leave the flag out to train on all of it."
        )
    counts = np.bincount(split.labels, minlength=len(class_names))
    rarest = int(counts.argmin())
    if counts[rarest] < examples_per_class:
        raise InputError(
            f"--examples_per_class={examples_per_class} is too many: the class "
            f"{str(class_names[rarest])!r} has {counts[rarest]} training examples."
        )
    ranks = _ranks_in_class(split.labels, generator(seed, "shots"))
    return split.subset(ranks < examples_per_class)


def draw_examples(split: Split, count: int, seed: int) -> Split:
    """Examples drawn without regard to class, in file order."""
    if not 0 < count <= len(split):
        raise InputError(f"Cannot draw {count:,} examples from the {len(split):,} there are.")
    return split.subset(generator(seed, "examples").permutation(len(split)) < count)


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Returns the examples kept and those held out. Neither is empty.

    With one label an image, each class gives up about its share, and its last example last.
    """
    if len(split) < 2:
        raise InputError("Holding examples out for validation needs at least 2 of them.")
    rng = generator(seed, "hold out")
    classes = split.labels if split.labels.ndim == 1 else np.zeros(len(split), np.int64)
    ranks, sizes = _ranks_in_class(classes, rng), np.bincount(classes)[classes]
    order = np.lexsort((rng.random(len(split)), (ranks + 0.5) / sizes, ranks == sizes - 1))
    held = np.zeros(len(split), bool)
    held[order[: min(max(round(fraction * len(split)), 1), len(split) - 1)]] = True
    return split.subset(~held), split.subset(held)


def _ranks_in_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Numbers each class's examples from 0, in random order."""
    order = np.lexsort((rng.random(len(labels)), labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
