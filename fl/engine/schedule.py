"""Which examples each client sees at each local step, and which clients share a batch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from filmfed.fl.clients.local_training import Participants
from filmfed.imagesets.partition import Clients
from filmfed.keys import key_of, mix
from filmfed.models.batches import GroupedExamples
from filmfed.spec.methods import ClientSpec


class Schedule:
    """Shuffles a client's data, truncates it, repeats it for its epochs, and batches it.

    Its order depends on the seed, the round and its own name alone.
    """

    def __init__(self, clients: Clients, spec: ClientSpec) -> None:
        self._positions = clients.positions
        self.spec = spec
        self._seed = spec.seed
        self._keys = np.array([key_of(name) for name in clients.ids], np.uint64)
        self._sizes = np.array([len(positions) for positions in clients.positions])
        self._kept = np.minimum(self._sizes, spec.max_examples)
        self.examples = self._kept * spec.epochs

    def largest_first(self, cohort: np.ndarray) -> np.ndarray:
        """Returns the cohort in descending order of the examples that clients train on."""
        return cohort[np.argsort(-self.examples[cohort], kind="stable")]

    def groups(
        self, cohort: np.ndarray, batch: int, clients: int, threads: int
    ) -> list[np.ndarray]:
        """Returns groups of at most `clients` similar clients and `batch` examples a step."""
        cohort = self.largest_first(cohort)
        widths = np.minimum(self.examples[cohort], self.spec.batch_size)
        loads = np.maximum(widths / batch, 1 / clients)
        # A whole number of groups for each thread, so that none waits for the last.
        target = loads.sum() / max(1, threads * math.ceil(loads.sum() / threads - 1e-9))
        starts, load = [], math.inf
        for index, extra in enumerate(loads.tolist()):
            if load + extra > 1 + 1e-9 or load >= target - 1e-9:
                starts.append(index)
                load = 0.0
            load += extra
        return np.split(cohort, starts)[1:]

    def shares(self, cohort: np.ndarray, workers: int) -> Sequence[np.ndarray]:
        """Returns the cohort in shares of about equal examples, each largest client first."""
        shares: list[list[int]] = [[] for _ in range(workers)]
        loads, cohort = [0.0] * workers, self.largest_first(cohort)
        for client, examples in zip(cohort.tolist(), self.examples[cohort].tolist(), strict=True):
            lightest = loads.index(min(loads))
            shares[lightest].append(client)
            loads[lightest] += examples + 1e-3
        return [np.array(share) for share in shares if share]

    def participants(
        self, group: np.ndarray, round_index: int, kept: Mapping[int, np.ndarray], kept_size: int
    ) -> Participants:
        """Returns the group's `Participants`. A client that `kept` lacks has kept zeros."""
        keys = mix(self._seed, round_index, self._keys[group, None], [2, 3]) >> np.uint64(2)
        rows = np.zeros((len(group), kept_size), np.float32)
        for row, client in enumerate(group.tolist() if kept else ()):
            rows[row] = kept.get(client, 0)
        examples = self.examples[group].astype(np.float32)
        ids = self._keys[group].astype(np.int64)
        return Participants(examples, ids, keys.astype(np.int64), rows)

    def visits(self, group: np.ndarray, round_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the examples that the clients train on, in order, and each view's key.

        A visit is one use of an example. Both arrays are [visits], and go client after client.
        """
        keys = mix(self._seed, round_index, self._keys[group])
        sizes = self._sizes[group]
        owners, ranks = _ragged(sizes)
        positions = np.concatenate([self._positions[client] for client in group])
        shuffled = positions[np.lexsort((mix(keys[owners], ranks), owners))]

        owners, slots = _ragged(self.examples[group])
        seen = shuffled[(np.cumsum(sizes) - sizes)[owners] + slots % self._kept[group][owners]]
        return seen, mix(keys[owners], slots, 1)

    def steps(self, group: np.ndarray, round_index: int) -> list[GroupedExamples]:
        """Returns the examples of each local step of a group that comes largest first."""
        seen, views = self.visits(group, round_index)
        owners, slots = _ragged(self.examples[group])
        numbers = slots // self.spec.batch_size
        by_step = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        return [
            GroupedExamples(
                seen[part], views[part], np.bincount(owners[part], minlength=0 if n else len(group))
            )
            for n, part in enumerate(by_step)
        ]


def _ragged(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and column of each entry of rows of these lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
