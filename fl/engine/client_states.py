"""What clients keep between rounds. It has no noise, so a run deletes it when it ends."""

import contextlib
import errno
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from filmfed.errors import InputError
from filmfed.fl.engine.program import KeptRows

_SCHEMA = """
CREATE TABLE IF NOT EXISTS states (client INTEGER, round INTEGER, state BLOB);
CREATE UNIQUE INDEX IF NOT EXISTS by_client ON states (client, round);
"""
# A quota, or a limit on a file's size, shows only as a failed write.
_OUT_OF_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
_NEWEST = "SELECT state FROM states WHERE client = ? ORDER BY round DESC LIMIT 1"
_FORGET_REPLACED = """
DELETE FROM states WHERE rowid IN (
  SELECT old.rowid FROM states AS old JOIN states AS new USING (client)
  WHERE old.round < new.round AND new.round <= ?
)"""


class ClientStates:
    """Stores each client's state with its round, so as to go back to any kept checkpoint.

    Args:
      path: None for a file that ends with this object.
      rounds_done: What later rounds wrote is forgotten.
    """

    def __init__(self, path: Path | None, rounds_done: int) -> None:
        if path:
            if rounds_done and not path.exists():
                raise InputError(f"{path} is missing. Restore it, or choose another --output_dir.")
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
        self._path = path
        with self._plain_errors():
            self._database = sqlite3.connect(path or "")
            self._database.executescript(_SCHEMA)
            self._database.execute("DELETE FROM states WHERE round > ?", [rounds_done])
        self._committed = self._written = rounds_done

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Turns SQLite's errors into those that any other file of a run would give."""
        try:
            yield
        except sqlite3.OperationalError as error:
            number = errno.ENOSPC if error.sqlite_errorcode in _OUT_OF_SPACE else errno.EIO
            raise OSError(
                number, f"Cannot keep the clients' states ({error})", self._path
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self._path} is damaged ({error}). Choose another --output_dir."
            ) from None

    def read(self, clients: np.ndarray) -> KeptRows:
        """Returns the newest state of each of these clients that has one, as a vector."""
        with self._plain_errors():
            rows = {c: self._database.execute(_NEWEST, [c]).fetchone() for c in clients.tolist()}
        return {client: np.frombuffer(row[0], np.float32) for client, row in rows.items() if row}

    def write(self, rows: Mapping[int, np.ndarray], rounds_done: int) -> None:
        """Adds clients' states as they are after so many rounds. `commit` makes them last."""
        entries = ((client, rounds_done, row.tobytes()) for client, row in rows.items())
        with self._plain_errors():
            self._database.executemany("INSERT INTO states VALUES (?, ?, ?)", entries)
        self._written = rounds_done

    def commit(self) -> None:
        """Saves the states before a checkpoint, and keeps those of the previous one too."""
        with self._plain_errors():
            self._database.execute(_FORGET_REPLACED, [self._committed])
            self._database.commit()
        self._committed = self._written

    def close(self) -> None:
        """Closes the store, and drops whatever was not committed."""
        self._database.close()
