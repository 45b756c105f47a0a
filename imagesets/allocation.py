"""Ways to deal examples to made-up clients. Each returns every example's client, or -1."""

from collections.abc import Callable

import numpy as np

FINE_ALPHA = 10.0  # As in TFF's federated CIFAR-100.

# From some clients, and a mask of the classes with examples left, to unnormalised log-weights.
_Preferences = Callable[[np.ndarray, np.ndarray], np.ndarray]


def iid(count: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    owners = np.full(count, -1)
    owners[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
    return rng.permutation(owners)


def dirichlet(
    labels: np.ndarray, sizes: np.ndarray, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Each client draws its labels from its own symmetric-Dirichlet distribution."""
    present, classes = np.unique(labels, return_inverse=True)
    log_weights = _log_gamma(alpha, (len(sizes), len(present)), rng)
    return _deal(classes, sizes, lambda clients, _: log_weights[clients], rng)


def pachinko(
    labels: np.ndarray,
    coarse_labels: np.ndarray,
    sizes: np.ndarray,
    alpha: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each client draws a coarse label from one Dirichlet, then a fine one from another."""
    _, groups = np.unique(coarse_labels, return_inverse=True)
    _, first, classes = np.unique(
        groups * (labels.max() + 1) + labels, return_index=True, return_inverse=True
    )
    parent = groups[first]  # Sorted, so siblings are adjacent.
    eldest = np.flatnonzero(np.diff(parent, prepend=-1))
    coarse = _log_gamma(alpha, (len(sizes), len(eldest)), rng)
    fine = rng.gamma(FINE_ALPHA, size=(len(sizes), len(parent)))

    def preferences(clients: np.ndarray, in_stock: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(fine[clients] * in_stock, eldest, axis=1)
        scale = coarse[clients] - np.log(np.where(totals > 0, totals, 1))
        return scale[:, parent] + np.log(fine[clients])

    return _deal(classes, sizes, preferences, rng)


def _log_gamma(alpha: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Logarithms of Gamma(alpha) draws, which themselves underflow when alpha is small."""
    return np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha


def _deal(
    classes: np.ndarray, sizes: np.ndarray, preferences: _Preferences, rng: np.random.Generator
) -> np.ndarray:
    """All clients ask at once. Those refused by a class that ran out ask again among the rest."""
    deck = np.lexsort((rng.random(len(classes)), classes))
    stock = np.bincount(classes)
    ends = np.cumsum(stock)
    owners, missing = np.full(len(classes), -1), sizes.copy()
    while missing.any():
        clients = np.flatnonzero(missing)
        log_weights = np.where(stock > 0, preferences(clients, stock > 0), -np.inf)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        wishes = rng.multinomial(missing[clients], weights / weights.sum(axis=1, keepdims=True))
        wanted, asker = np.nonzero(wishes.T)
        repeats = wishes[asker, wanted]
        wanted, asker = np.repeat(wanted, repeats), np.repeat(clients[asker], repeats)
        asker = asker[np.lexsort((rng.random(len(wanted)), wanted))]
        place_in_queue = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        served = place_in_queue < stock[wanted]
        owners[deck[((ends - stock)[wanted] + place_in_queue)[served]]] = asker[served]
        stock -= np.bincount(wanted[served], minlength=len(stock))
        missing -= np.bincount(asker[served], minlength=len(sizes))
    return owners
