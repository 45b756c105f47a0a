"""The record of every noised step that has left the process, whether or not the model kept it."""

import dataclasses
from pathlib import Path

from filmfed.files import read_json, to_json, write_atomically


@dataclasses.dataclass
class Ledger:
    """Steps are charged in unbroken segments. Going back to an older state begins a new one.

    Attributes:
      path: Where it is stored.
      closed: The lengths of earlier segments.
      start: The step at which the present segment began.
      released: The last step of it that was written out.
    """

    path: Path
    closed: list[int] = dataclasses.field(default_factory=list)
    start: int = 0
    released: int = 0

    @classmethod
    def open(cls, path: Path) -> "Ledger":
        """Returns the ledger that is stored at this path, or an empty one."""
        return cls(path, **read_json(path)) if path.exists() else cls(path)

    def segments(self, step: int) -> list[int]:
        """Returns the lengths of the segments to charge once the run is at `step`."""
        return [*self.closed, step - self.start]

    def segments_if_restarted(self, step: int, released: int, steps: int) -> list[int]:
        """Returns the segments of a run of `steps` that goes back to `step` from `released`."""
        lost = [released - self.start] if released > self.start else []
        return [*self.closed, *lost, steps - step]

    def release(self, step: int) -> None:
        """Records that the steps up to this one have been written out."""
        if step > self.released:
            self.released = step
            self._save()

    def restart_at(self, step: int) -> None:
        """Closes the segment: the steps after `step` will get new noise."""
        if self.released > self.start:
            self.closed.append(self.released - self.start)
        self.start = self.released = step
        self._save()

    def _save(self) -> None:
        stored = {"closed": self.closed, "start": self.start, "released": self.released}
        write_atomically(self.path, to_json(stored))
