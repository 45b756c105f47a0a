"""Ways to allocate examples to synthetic clients. Each returns every example's client, or -1."""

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
    """Returns the client of each of `count` examples, drawn uniformly for clients of `sizes`."""
    owners = np.full(count, -1)
    owners[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
    return rng.permutation(owners)


def dirichlet(
    labels: np.ndarray, sizes: np.ndarray, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns each example's client, where client i gets `sizes[i]` of the examples.

    Each client draws its labels from its own symmetric Dirichlet distribution of concentration
    `alpha` (Hsu et al., 2019). `labels` holds class indices [examples].
    """
    present, classes = np.unique(labels, return_inverse=True)
    log_weights = _log_gamma(alpha, (len(sizes), len(present)), rng)
    return _allocate(classes, sizes, lambda clients, _: log_weights(clients), rng)


def pachinko(
    labels: np.ndarray,
    coarse_labels: np.ndarray,
    sizes: np.ndarray,
    alpha: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns each example's client, where client i gets `sizes[i]` of the examples.

    Each client draws a coarse label from a Dirichlet distribution of concentration `alpha`, then a
    fine one from another. This is how Reddi et al. (2021) made the federated CIFAR-100. Both arrays
    of labels hold indices [examples].
    """
    _, groups = np.unique(coarse_labels, return_inverse=True)
    _, first, classes = np.unique(
        groups * (labels.max() + 1) + labels, return_index=True, return_inverse=True
    )
    parent = groups[first]  # Sorted, so the classes of a coarse label are adjacent.
    group_starts = np.flatnonzero(np.diff(parent, prepend=-1))
    coarse = _log_gamma(alpha, (len(sizes), len(group_starts)), rng)
    fine = _RandomRows(lambda r, n: r.gamma(FINE_ALPHA, size=n), (len(sizes), len(parent)), rng)

    def preferences(clients: np.ndarray, is_available: np.ndarray) -> np.ndarray:
        weights = fine[clients]
        totals = np.add.reduceat(weights * is_available, group_starts, axis=1)
        scale = coarse(clients) - np.log(np.where(totals > 0, totals, 1))
        return scale[:, parent] + np.log(weights)

    return _allocate(classes, sizes, preferences, rng)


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
        rows = np.empty((len(clients), self._width))
        state = self._rng.bit_generator.state
        for row, client in zip(rows, clients.tolist(), strict=True):
            state["state"]["state"] = self._states[client]
            self._rng.bit_generator.state = state
            row[:] = self._draw(self._rng, self._width)
        return rows


def _log_gamma(
    alpha: float, shape: tuple[int, int], rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns clients' rows of log Gamma(alpha) draws. The draws underflow at a small alpha."""
    gamma = _RandomRows(lambda r, n: r.gamma(alpha + 1, size=n), shape, rng)
    exponential = _RandomRows(lambda r, n: r.exponential(size=n), shape, rng)
    return lambda clients: np.log(gamma[clients]) - exponential[clients] / alpha


def _draw_classes(
    missing: np.ndarray, remaining: np.ndarray, preferences: _Preferences, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws a class for each example that a client lacks. Returns both, sorted by class."""
    unfilled = np.flatnonzero(missing)
    requested, requesters = [], []
    for block in row_blocks((len(unfilled), len(remaining))):
        clients = unfilled[block]
        log_weights = np.where(remaining > 0, preferences(clients, remaining > 0), -np.inf)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        counts = rng.multinomial(missing[clients], weights / weights.sum(axis=1, keepdims=True))
        rows, classes = np.nonzero(counts)
        requested.append(np.repeat(classes, counts[rows, classes]))
        requesters.append(np.repeat(clients[rows], counts[rows, classes]))
    by_class = np.argsort(np.concatenate(requested), kind="stable")
    return np.concatenate(requested)[by_class], np.concatenate(requesters)[by_class]


def _allocate(
    classes: np.ndarray, sizes: np.ndarray, preferences: _Preferences, rng: np.random.Generator
) -> np.ndarray:
    """Draws for all clients at once. Those whose class ran out draw again from the others."""
    shuffled = np.lexsort((rng.random(len(classes)), classes))
    remaining = np.bincount(classes)
    ends = np.cumsum(remaining)
    owners = np.full(len(classes), -1)
    missing = sizes.copy()
    while missing.any():
        requested, requester = _draw_classes(missing, remaining, preferences, rng)
        requester = requester[np.lexsort((rng.random(len(requested)), requested))]
        place_in_queue = np.arange(len(requested)) - np.searchsorted(requested, requested)
        served = place_in_queue < remaining[requested]
        places = (ends - remaining)[requested] + place_in_queue
        owners[shuffled[places[served]]] = requester[served]
        remaining -= np.bincount(requested[served], minlength=len(remaining))
        missing -= np.bincount(requester[served], minlength=len(sizes))
    return owners
