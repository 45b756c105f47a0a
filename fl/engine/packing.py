"""Packs clients' local steps into passes of a few fixed shapes. It runs on the host, in NumPy."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_BUSY_EXAMPLES = 64  # About a FLAIR round's examples over its longest client's steps.
_MOST_EXAMPLES = 256


@dataclasses.dataclass(frozen=True)
class PassShapes:
    """What the compiled steps hold. It follows from settings, and never from the data.

    So no client can change the program that another runs in, nor with it the other's rounding.

    Attributes:
      sizes: The examples that a pass may hold, smallest first.
      clients: The most clients in a pass.
      rows: The most clients whose updates are in the table at once.
      step_size: The examples of a whole local step.
    """

    sizes: tuple[int, ...]
    clients: int
    rows: int
    step_size: int

    @classmethod
    def shared(cls, step_size: int, rows: int, most: int, is_chosen: bool) -> "PassShapes":
        """Returns one size of pass, of at most `most`, for clients that share a backbone.

        `is_chosen` says that the user asked for `most`, so that no smaller size is preferred.
        """
        busy = min(step_size * math.ceil(_BUSY_EXAMPLES / step_size), _MOST_EXAMPLES)
        size = min(most, step_size * rows, most if is_chosen else busy)
        if size > step_size:
            size -= size % step_size
        return cls((size,), min(size, rows), rows, step_size)

    @classmethod
    def alone(cls, step_size: int, most: int) -> "PassShapes":
        """Returns sizes for one client at a time. Most have few examples, so some are small."""
        size = min(step_size, most)
        return cls(tuple(sorted({math.ceil(size / part) for part in (8, 2, 1)})), 1, 1, step_size)

    @property
    def splits_steps(self) -> bool:
        """Whether a local step may need several passes."""
        return self.step_size > self.sizes[-1]


class Assignment(NamedTuple):
    """A client's part in a pass.

    Attributes:
      row: Its row of the table.
      examples: Its examples in this pass.
      step_examples: Those of the local step that this pass completes, or 0 if more must follow.
      is_first: Whether this is its first pass, so that its row still holds another's update.
      start: Where those examples begin among the round's visits.
    """

    row: int
    examples: int
    step_examples: int
    is_first: int
    start: int


def pack(
    examples: Sequence[int], starts: Sequence[int], shapes: PassShapes
) -> list[list[Assignment]]:
    """Returns the passes that train clients with these numbers of examples.

    `starts` says where each client's examples begin among the round's visits. Each pass takes the
    next step of as many clients as fit, and first of those with the most steps left.
    """
    waiting = [
        list(_assignments(row, count, start, shapes))[::-1]
        for row, (count, start) in enumerate(zip(examples, starts, strict=True))
    ]
    passes = []
    while waiting := sorted(filter(None, waiting), key=len, reverse=True):
        assignments: list[Assignment] = []
        room = shapes.sizes[-1]
        for queue in waiting:
            if queue[-1].examples <= room:
                assignments.append(queue.pop())
                room -= assignments[-1].examples
                if not room or len(assignments) == shapes.clients:
                    break
        passes.append(assignments)
    return passes


def _assignments(row: int, examples: int, start: int, shapes: PassShapes) -> Iterator[Assignment]:
    for step_start in range(0, examples, shapes.step_size):
        step_stop = min(step_start + shapes.step_size, examples)
        for first in range(step_start, step_stop, shapes.sizes[-1]):
            stop = min(first + shapes.sizes[-1], step_stop)
            completed = step_stop - step_start if stop == step_stop else 0
            yield Assignment(row, stop - first, completed, first == 0, start + first)


def size_of(assignments: Sequence[Assignment], shapes: PassShapes) -> int:
    """Returns the smallest size of pass that holds the examples of these assignments."""
    if len(shapes.sizes) == 1:
        return shapes.sizes[0]
    filled = sum(assignment.examples for assignment in assignments)
    return next(size for size in shapes.sizes if size >= filled)


def as_arrays(
    passes: Sequence[Sequence[Assignment]], size: int, shapes: PassShapes
) -> tuple[np.ndarray, np.ndarray]:
    """Returns visits, [passes, size], and assignments, [passes, clients, 5], for one size.

    Padding repeats a pass's first example. Empty assignments point at the table's spare last row.
    """
    assignments = np.zeros((len(passes), shapes.clients, len(Assignment._fields)), np.int64)
    assignments[:, :, 0] = shapes.rows
    is_taken = np.arange(shapes.clients) < np.array(list(map(len, passes)))[:, None]
    fields = [field for taken in passes for assignment in taken for field in assignment]
    assignments[is_taken] = np.reshape(fields, (-1, len(Assignment._fields)))
    _, counts, _, _, starts = np.moveaxis(assignments, 2, 0)
    is_filled = np.arange(size) < counts.sum(1, keepdims=True)
    shifts = np.repeat((starts - (counts.cumsum(1) - counts)).ravel(), counts.ravel())
    visits = np.repeat(starts[:, :1], size, 1)
    visits[is_filled] = shifts + np.nonzero(is_filled)[1]
    return visits, assignments
