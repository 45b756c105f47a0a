"""Seeded draws of examples. With one seed, a smaller draw is part of a larger one."""

from collections.abc import Sequence

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.settings import ExampleSettings
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.keys import generator, key_of, mix


def drawn(
    dataset: Dataset,
    settings: ExampleSettings,
    seed: int,
    *,
    times: int = 1,
    keys: np.ndarray | None = None,
) -> Split:
    """Returns the training examples that the settings ask for.

    Args:
      dataset: The data, whose training split is drawn from.
      settings: How many to draw. If they name no number, all are kept.
      seed: The public seed of the draw.
      times: A factor on the number that the settings ask for.
      keys: One number for each example, by which they are ranked in place of `draw_keys`.
    """
    train = dataset.train
    if not settings.draws:
        return train
    keys = draw_keys(train, seed) if keys is None else keys
    if settings.examples_per_class:
        return draw_shots(train, dataset.class_names, times * settings.examples_per_class, keys)
    return draw_examples(train, times * (settings.num_examples or 0), keys)


def draw_keys(split: Split, seed: int) -> np.ndarray:
    """Returns the key by which a draw ranks each example.

    It is a hash of the example's own content. So when an example is removed, all the others keep
    their order, and at most one takes its place.
    """
    return mix(seed, key_of("draw"), content_hashes(split.source, split.rows))


def draw_shots(
    split: Split, class_names: Sequence[str], examples_per_class: int, keys: np.ndarray
) -> Split:
    """Returns the `examples_per_class` examples of each class with the lowest `keys`.

    `keys` has one number for each example of the split. The examples stay in file order.
    """
    if split.labels.ndim != 1:
        raise InputError(
            "--examples_per_class needs one label per image, and this data is multi-label. "
            "Leave the flag out to train on all of it."
        )
    counts = np.bincount(split.labels, minlength=len(class_names))
    rarest = int(counts.argmin())
    if counts[rarest] < examples_per_class:
        raise InputError(
            f"--examples_per_class={examples_per_class} is too many: the class "
            f"{str(class_names[rarest])!r} has {counts[rarest]} training examples."
        )
    ranks = _ranks_in_class(split.labels, keys)
    return split.subset(ranks < examples_per_class)


def draw_examples(split: Split, count: int, keys: np.ndarray) -> Split:
    """Returns the `count` examples with the lowest `keys`, whatever their class, in file order."""
    if not 0 < count <= len(split):
        raise InputError(f"Cannot draw {count:,} examples from the {len(split):,} there are.")
    return split.subset(np.sort(np.argsort(keys, kind="stable")[:count]))


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Returns the examples kept, and a random `fraction` that is held out. Neither is empty.

    With one label an image, each class gives up about its share, and its last example last.
    """
    if len(split) < 2:
        raise InputError("Holding examples out for validation needs at least 2 of them.")
    rng = generator(seed, "hold out")
    classes = split.labels if split.labels.ndim == 1 else np.zeros(len(split), np.int64)
    ranks = _ranks_in_class(classes, rng.random(len(split)))
    sizes = np.bincount(classes)[classes]
    order = np.lexsort((rng.random(len(split)), (ranks + 0.5) / sizes, ranks == sizes - 1))
    held = np.zeros(len(split), bool)
    held[order[: min(max(round(fraction * len(split)), 1), len(split) - 1)]] = True
    return split.subset(~held), split.subset(held)


def _ranks_in_class(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Numbers each class's examples from 0, in the order of their keys."""
    order = np.lexsort((keys, labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
