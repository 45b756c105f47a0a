"""The checks on labels, clients and splits that stand behind every reader."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError, suggestion
from filmfed.imagesets.compact import SparseLabels, label_pairs
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.labels import MAX_CLASSES, with_classes, with_task

# What spreadsheets, NumPy and pandas write for a value that is not there.
MISSING = frozenset(
    ("", "-", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
)
_NAMES_SHOWN = 5


def checked(
    dataset: Dataset,
    origin: str,
    form: str,
    task: str | None,
    *,
    fixed_classes: bool = False,
    classes: Sequence[str] = (),
) -> Dataset:
    """Returns the data with its task and form set, after refusing errors and logging warnings.

    Args:
      dataset: The data as a reader built it.
      origin: Its file or folder, for messages.
      form: What kind of data that is.
      task: "single_label", "multi_label", or None to go by the labels.
      fixed_classes: Whether it is a public set, whose classes and task are known beforehand.
      classes: The user's own list. Other labels are dropped before they can be refused.
    """
    for name, split in dataset.splits.items():
        _check_layout(split, dataset, f"{origin}, {name} split")
    if fixed_classes:
        dataset = dataclasses.replace(dataset, has_declared_classes=True)
    if dataset.form:  # A reader that builds on another must not repeat its notices.
        return dataclasses.replace(with_task(dataset, task) if task else dataset, form=form)
    for part in dataset.left_out:
        log.warning("Left out: %s.", part)
    dataset = _with_checked_clients(dataset, origin)
    if task or not fixed_classes:
        dataset = with_task(dataset, task or _task_of(dataset, origin))
    if classes:
        dataset = with_classes(dataset, classes)
    if not fixed_classes:
        _check_classes(dataset, origin)
    return dataclasses.replace(dataset, form=form)


def class_counts(split: Split, num_classes: int) -> np.ndarray:
    """Returns how many of the split's examples have each class, as [num_classes]."""
    return np.bincount(label_pairs(split.labels)[1], minlength=num_classes)


def some_of(names: Iterable[str]) -> str:
    """Returns the first few names, joined by commas, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _check_layout(split: Split, dataset: Dataset, where: str) -> None:
    labels = split.labels
    train, count = dataset.train, dataset.num_classes
    if count > MAX_CLASSES:
        raise InputError(f"{where} has more than {MAX_CLASSES:,} classes.")
    if not isinstance(labels, np.ndarray | SparseLabels):
        raise InputError(f"{where}: the labels must be a NumPy array.")
    for name in ("labels", "clients", "coarse_labels"):
        if (values := getattr(split, name)) is not None and len(values) != len(split):
            raise InputError(f"{where} has {len(split):,} examples and {len(values):,} {name}.")
    widths = [getattr(each.source, "width", None) for each in (split, train)]
    if labels.shape[1:] != train.labels.shape[1:] or widths[0] != widths[1]:
        raise InputError(f"{where}: its arrays have another shape than the train ones.")
    if labels.ndim == 1:
        fits = labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < count
    else:
        is_binary = isinstance(labels, SparseLabels) or (labels.dtype == "u1" and labels.max() <= 1)
        fits = labels.shape[1:] == (count,) and is_binary
    if not fits:
        raise InputError(
            f"{where}: with {count} classes, the labels must be integers from 0 to {count - 1}, "
            f"or uint8 rows of {count} zeros and ones."
        )


def _example(split: Split, position: int) -> str:
    name = split.source.name(int(split.rows[position]))
    return f"example {name}" if name.isdigit() else name


def _with_checked_clients(dataset: Dataset, origin: str) -> Dataset:
    """Every training example needs an owner, if any has one. The other splits can do without."""
    splits = dataset.splits
    all_ids = set()
    for name, split in dataset.splits.items():
        if split.clients is None:
            continue
        clients = split.clients.tolist()
        ids = set(clients)
        if not (missing := {client for client in ids if str(client).strip() in MISSING}):
            all_ids |= ids
            continue
        first = next(position for position, client in enumerate(clients) if client in missing)
        fault = f"{origin}: {_example(split, first)} has no client"
        if name == "train":
            raise InputError(f"{fault}: {clients[first]!r} is not an id.")
        log.info("%s, so the %s split is read without clients.", fault, name)
        splits[name] = dataclasses.replace(split, clients=None)
    if lookalikes := _lookalikes(map(str, all_ids)):
        log.warning(
            "%s: the clients %r and %r look alike, but count as two. The guarantee is for each "
            "id, so give each person one.",
            origin,
            *lookalikes,
        )
    return dataset.with_splits(splits)


def _task_of(dataset: Dataset, origin: str) -> str:
    """Infers the task. It refuses to let one example or client change the loss of all others."""
    evidence = ""
    exceptions = set()  # The clients, or else the examples, that do not have exactly one label.
    for name, split in dataset.splits.items():
        counts = np.bincount(label_pairs(split.labels)[0], minlength=len(split))
        odd = np.flatnonzero(counts != 1)
        if len(odd) and not evidence:
            evidence = f"{_example(split, odd[0])} has {counts[odd[0]]} labels"
        if split.clients is None:
            exceptions |= {(name, position) for position in odd[:2].tolist()}
        else:
            exceptions |= set(split.clients[odd].tolist())
    if len(exceptions) == 1:
        others = "other image" if dataset.train.clients is None else "image of any other client"
        raise InputError(
            f"{origin}: {evidence}, but every {others} has one. Correct that, or give "
            "--task=multi_label."
        )
    if exceptions:
        log.info("%s is multi-label: %s.", origin, evidence)
    return "multi_label" if exceptions else "single_label"


def _check_classes(dataset: Dataset, origin: str) -> None:
    names = dataset.class_names
    trained = class_counts(dataset.train, dataset.num_classes) > 0
    if not (dataset.multi_label and dataset.has_declared_classes):
        for name, split in dataset.splits.items():
            positions, classes = label_pairs(split.labels)
            if len(unseen := np.flatnonzero(~trained[classes])):
                label = names[classes[unseen[0]]]
                raise InputError(
                    f"{origin}, {name} split: the label {label!r} is not in the training data, "
                    f"but {_example(split, positions[unseen[0]])} has it."
                    + suggestion(label, itertools.compress(names, trained))
                )
    # Zeros may stand in for labels, for pretraining.
    if not dataset.multi_label and trained.sum() == 1 and names != ("0",):
        raise InputError(
            f"{origin}: every training example has the label {names[trained.argmax()]!r}. "
            "A classifier needs two classes or more."
        )
    if not trained.all():
        absent = (repr(names[index]) for index in np.flatnonzero(~trained))
        log.warning("%s: no training example has the label %s.", origin, some_of(absent))
    if placeholders := MISSING.intersection(names):
        log.warning("%s: reading %r as the name of a class.", origin, min(placeholders))
    if lookalikes := _lookalikes(names):
        log.warning("%s: the labels %r and %r look alike, but count as two.", origin, *lookalikes)
    known = set(names)
    words = {name: re.split(r"[\s,+&/]+", name) for name in names}
    if joined := [name for name in names if words[name][1:] and known.issuperset(words[name])]:
        log.warning(
            "%s: reading %r as one class. If it is several labels, join them by |.",
            origin,
            joined[0],
        )


def _lookalikes(names: Iterable[str]) -> tuple[str, str] | None:
    """Returns two names that differ only in case, spaces, punctuation or redundant zeros."""
    first_spelling: dict[str, str] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().strip()
        plain = re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$", "", plain)
        plain = re.sub(r"[\s\u200b\ufeff,.]", "", plain)
        if plain in first_spelling:
            return first_spelling[plain], name
        first_spelling[plain] = name
    return None
