"""Progress and notices, which go to standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

log = logging.getLogger("filmfed")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


log.addHandler(_Handler())
log.setLevel(logging.INFO)
log.propagate = False


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Logs only errors for a while."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class WithoutRepeats(logging.Filter):
    """Lets a warning through only the first time that it is given in the same words."""

    def __init__(self) -> None:
        super().__init__()
        self._given: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        """Returns whether the record is to be shown."""
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self._given
        self._given.add(record.getMessage())
        return is_new


@contextlib.contextmanager
def each_warning_once() -> Iterator[None]:
    """Shows no warning twice for a while, as when each run of a sweep reads the same data."""
    without_repeats = WithoutRepeats()
    log.addFilter(without_repeats)
    try:
        yield
    finally:
        log.removeFilter(without_repeats)


def progress_bar(description: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """Returns a bar that follows `log`'s level, and redraws rarely when it goes to a file."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        dynamic_ncols=True,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        disable=not log.isEnabledFor(logging.INFO),
        **options,
    )
