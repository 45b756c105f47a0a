"""Ways to deal examples to made-up clients. Each returns every example's client, or -1."""

import copy
from collections.abc import Callable

import numpy as np

from filmfed.errors import InputError
from filmfed.imagesets.compact import row_blocks

FINE_ALPHA = 10.0  # As in TFF's federated CIFAR-100.
MAX_PAIRS = 2 * 10**9  # Of a client and a class. Each takes several random draws.

# From some clients, and a mask of the classes with examples left, to unnormalised log-weights.
_Preferences = Callable[[np.ndarray, np.ndarray], np.ndarray]


def iid(count: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deals `count` examples at random to clients of these sizes."""
    owners = np.full(count, -1)
    owners[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
    return rng.permutation(owners)


def dirichlet(
    labels: np.ndarray, sizes: np.ndarray, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Each client draws its labels from its own symmetric Dirichlet (Hsu et al., 2019)."""
    present, classes = np.unique(labels, return_inverse=True)
    log_weights = _log_gamma(alpha, (len(sizes), len(present)), rng)
    return _deal(classes, sizes, lambda clients, _: log_weights(clients), rng)


def pachinko(
    labels: np.ndarray,
    coarse_labels: np.ndarray,
    sizes: np.ndarray,
    alpha: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each client draws a coarse label from one Dirichlet, then a fine one from another.

    This is how Reddi et al. (2021) made the federated CIFAR-100.
    """
    _, groups = np.unique(coarse_labels, return_inverse=True)
    _, first, classes = np.unique(
        groups * (labels.max() + 1) + labels, return_index=True, return_inverse=True
    )
    parent = groups[first]  # Sorted, so siblings are adjacent.
    eldest = np.flatnonzero(np.diff(parent, prepend=-1))
    coarse = _log_gamma(alpha, (len(sizes), len(eldest)), rng)
    fine = _RandomRows(lambda r, n: r.gamma(FINE_ALPHA, size=n), (len(sizes), len(parent)), rng)

    def preferences(clients: np.ndarray, in_stock: np.ndarray) -> np.ndarray:
        weights = fine[clients]
        totals = np.add.reduceat(weights * in_stock, eldest, axis=1)
        scale = coarse(clients) - np.log(np.where(totals > 0, totals, 1))
        return scale[:, parent] + np.log(weights)

    return _deal(classes, sizes, preferences, rng)


class _RandomRows:
    """A random matrix of clients by classes, whose rows are drawn again whenever they are read.

    Only the generator's state before each row is kept, so memory grows with the clients alone.
    """

    def __init__(
        self,
        draw: Callable[[np.random.Generator, int], np.ndarray],
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        if shape[0] * shape[1] > MAX_PAIRS:
            raise InputError(
                f"{shape[0]:,} clients and {shape[1]:,} classes are more than {MAX_PAIRS:,} pairs. "
                "Lower --num_clients, or use --partition=iid."
            )
        self._draw, self._width, self._rng = draw, shape[1], copy.deepcopy(rng)
        self._states = []
        for _ in range(shape[0]):
            self._states.append(rng.bit_generator.state["state"]["state"])
            draw(rng, self._width)

    def __getitem__(self, clients: np.ndarray) -> np.ndarray:
        rows, state = np.empty((len(clients), self._width)), self._rng.bit_generator.state
        for row, client in zip(rows, clients.tolist(), strict=True):
            state["state"]["state"] = self._states[client]
            self._rng.bit_generator.state = state
            row[:] = self._draw(self._rng, self._width)
        return rows


def _log_gamma(
    alpha: float, shape: tuple[int, int], rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Clients' rows of log Gamma(alpha) draws. The draws themselves underflow at a small alpha."""
    gamma = _RandomRows(lambda r, n: r.gamma(alpha + 1, size=n), shape, rng)
    exponential = _RandomRows(lambda r, n: r.exponential(size=n), shape, rng)
    return lambda clients: np.log(gamma[clients]) - exponential[clients] / alpha


def _wishes(
    missing: np.ndarray, stock: np.ndarray, preferences: _Preferences, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A class for every example that a client lacks, and that client, sorted by class."""
    unfilled, wanted, askers = np.flatnonzero(missing), [], []
    for block in row_blocks((len(unfilled), len(stock))):
        clients = unfilled[block]
        log_weights = np.where(stock > 0, preferences(clients, stock > 0), -np.inf)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        counts = rng.multinomial(missing[clients], weights / weights.sum(axis=1, keepdims=True))
        rows, classes = np.nonzero(counts)
        wanted.append(np.repeat(classes, counts[rows, classes]))
        askers.append(np.repeat(clients[rows], counts[rows, classes]))
    by_class = np.argsort(np.concatenate(wanted), kind="stable")
    return np.concatenate(wanted)[by_class], np.concatenate(askers)[by_class]


def _deal(
    classes: np.ndarray, sizes: np.ndarray, preferences: _Preferences, rng: np.random.Generator
) -> np.ndarray:
    """All clients ask at once. Those refused by a class that ran out ask again among the rest."""
    deck = np.lexsort((rng.random(len(classes)), classes))
    stock = np.bincount(classes)
    ends = np.cumsum(stock)
    owners, missing = np.full(len(classes), -1), sizes.copy()
    while missing.any():
        wanted, asker = _wishes(missing, stock, preferences, rng)
        asker = asker[np.lexsort((rng.random(len(wanted)), wanted))]
        place_in_queue = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        served = place_in_queue < stock[wanted]
        owners[deck[((ends - stock)[wanted] + place_in_queue)[served]]] = asker[served]
        stock -= np.bincount(wanted[served], minlength=len(stock))
        missing -= np.bincount(asker[served], minlength=len(sizes))
    return owners
