"""A round's passes of one size, sent to the device together and run there in a loop."""

from typing import Any

import numpy as np

from filmfed.devices.feeds.feed import Feed, ResidentFeed
from filmfed.devices.feeds.stored import ByPass
from filmfed.fl.engine.table import Chunk, Table


class Passes:
    """The examples, labels and assignments of passes. Each array has an axis of passes first."""

    def __init__(
        self,
        feed: Feed,
        positions: np.ndarray,
        keys: np.ndarray,
        labels: np.ndarray,
        assignments: np.ndarray,
    ) -> None:
        self._labels = ByPass.of(labels)
        self._assignments = ByPass.of(assignments)
        self._done = 0
        self._planned: Any = None
        if isinstance(feed, ResidentFeed):
            self._planned = feed.planned(positions, keys)
        else:
            self._streamed = feed.passes(positions, keys)

    def run(self, table: Table, chunk: Chunk, count: int) -> None:
        """Runs the next `count` passes. Streamed examples need the host before each one."""
        first, self._done = self._done, self._done + count
        if self._planned:
            table.steps(
                chunk, (self._planned, self._labels, self._assignments), range(first, self._done)
            )
            return
        for index in range(first, self._done):
            plan = next(self._streamed), self._labels, self._assignments
            table.steps(chunk, plan, range(index, index + 1))
