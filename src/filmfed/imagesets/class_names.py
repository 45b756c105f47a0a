"""When the names of the classes may be published. Every export holds them, whatever its ε.

A name that is read off the labels shows that some record has it (Tobaben et al., 2024, arXiv
2411.04680). So such a list is taken as public only if no class is rare.
"""

import csv
import io
import shlex

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.checks import some_of
from filmfed.imagesets.compact import label_pairs
from filmfed.imagesets.dataset import Dataset, Split

FEWEST_RECORDS = 5


def holders_by_class(split: Split, num_classes: int) -> np.ndarray:
    """Returns how many clients have each class. Without clients, each example counts as one."""
    positions, classes = label_pairs(split.labels)
    if split.clients is not None:
        owners = np.unique(split.clients, return_inverse=True)[1]
        classes = np.unique(owners[positions] * num_classes + classes) % num_classes
    return np.bincount(classes, minlength=num_classes)


def check_classes_are_public(dataset: Dataset, *, by_user: bool) -> None:
    """Refuses a list of classes that nobody declared, if one has too few training records.

    Args:
      dataset: The data before any records are drawn or held out.
      by_user: Whether a record is a user, and not an example.
    """
    if dataset.has_declared_classes or dataset.is_public:
        return
    train = dataset.train if by_user else dataset.train.owned_by(None)
    is_rare = holders_by_class(train, dataset.num_classes) < FEWEST_RECORDS
    if not is_rare.any():
        return
    names = np.array(dataset.class_names, object)
    remedy = f"If the names are public, declare them:\n  {_classes_flag(names)}"
    if (~is_rare).sum() >= (1 if dataset.multi_label else 2):
        remedy = (
            "If their names are public, add them to this list. As it stands, it leaves them out:"
            f"\n  {_classes_flag(names[~is_rare])}"
        )
    raise InputError(
        f"Fewer than {FEWEST_RECORDS} training {'examples' if train.clients is None else 'users'} "
        f"have the class {some_of(map(repr, names[is_rare]))}. A published model names its "
        f"classes, which could give those records away. {remedy}"
    )


def _classes_flag(names: np.ndarray) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return f"--classes={shlex.quote(line.getvalue())}"
