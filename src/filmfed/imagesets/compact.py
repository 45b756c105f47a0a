"""Labels and names as plain arrays while they are small, and in compact forms beyond that."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from filmfed.errors import InputError

MOST_PLAIN_BYTES = 2**26


class SparseLabels(NDArrayOperatorsMixin):
    """A read-only multi-hot matrix that stores only its ones.

    Indexing gives a plain uint8 array. Any other use of it as an array builds the whole matrix.
    """

    ndim, dtype = 2, np.dtype(np.uint8)

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, np.ndarray) and key.ndim > 1:
            return self[key.ravel()].reshape(*key.shape, self.shape[1])
        picked = self.matrix[key]
        return picked.toarray() if hasattr(picked, "toarray") else picked

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix.toarray(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = (np.asarray(x) if isinstance(x, SparseLabels) else x for x in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the row and the column of each one, without building the whole matrix."""
        return self.matrix.nonzero()

    def dense_blocks(self) -> Iterator[np.ndarray]:
        """Yields the matrix in plain blocks of rows, which is how `files.digest` reads it."""
        return (self[rows] for rows in row_blocks(self.shape))


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yields slices that cut the first axis of `shape` into about four million values each."""
    step = max(1, 2**22 // max(1, int(np.prod(shape[1:]))))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def multi_hot(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Returns uint8 [examples, classes] with a one at each pair of `rows` and `columns`.

    A large matrix is returned as `SparseLabels`.
    """
    if shape[0] * shape[1] <= MOST_PLAIN_BYTES:
        dense = np.zeros(shape, np.uint8)
        dense[rows, columns] = 1
        return dense
    from scipy import sparse

    matrix = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    return cast(np.ndarray, SparseLabels(matrix.astype(np.uint8)))


def label_pairs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the example and the class of every label, as two int64 arrays [labels].

    `labels` holds class indices [examples], or multi-hot rows [examples, classes].
    """
    rows, columns = (np.arange(len(labels)), labels) if labels.ndim == 1 else labels.nonzero()
    return rows.astype(np.int64, copy=False), columns.astype(np.int64, copy=False)


def chosen_labels(labels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Returns `labels[chosen]`, which stays sparse if it is large."""
    if not isinstance(labels, SparseLabels):
        return labels[chosen]
    matrix = labels.matrix[chosen]
    return multi_hot(*matrix.nonzero(), matrix.shape)


def as_text(values: Any) -> np.ndarray:
    """Returns a flat array of strings, from numbers, strings or bytes.

    NumPy pads every string to the longest. Where that is costly, the array holds objects.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OST":
        if values.dtype.kind != "U" or values.nbytes <= MOST_PLAIN_BYTES:
            return values.reshape(-1).astype(str)
        values = values.astype(object)
    try:
        texts = [
            value.decode() if isinstance(value, bytes) else str(value)
            for value in np.asarray(values, object).reshape(-1).tolist()
        ]
    except UnicodeDecodeError as error:
        raise InputError(f"The name {error.object!r} is not in UTF-8. Store it as text.") from None
    padded_bytes = 4 * len(texts) * max(map(len, texts), default=0)
    return np.array(texts, str if padded_bytes <= MOST_PLAIN_BYTES else object)
