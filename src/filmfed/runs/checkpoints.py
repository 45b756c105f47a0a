"""Checkpoints: safetensors files with a checksum, of which the newest two are kept."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from filmfed.errors import InputError
from filmfed.files import digest, plain, write_atomically

Arrays = dict[str, np.ndarray]


def _checksum(arrays: Mapping[str, np.ndarray], notes: str) -> str:
    return digest(notes, *(digest(name, arrays[name]) for name in sorted(arrays)))


def save_arrays(
    path: Path, arrays: Mapping[str, Any], notes: Any = None, *, shared: bool = False
) -> None:
    """Writes arrays, with anything that JSON holds as `notes`."""
    tensors = {name: np.asarray(value, order="C") for name, value in arrays.items()}
    text = json.dumps(plain(notes))
    metadata = {"notes": text, "checksum": _checksum(tensors, text)}
    write_atomically(path, safetensors.numpy.save(tensors, metadata), shared=shared)


def load_arrays(path: Path) -> tuple[Arrays, Any]:
    """Returns the arrays and the notes of a file, or raises `InputError` if it is damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None
    if metadata.get("checksum") != _checksum(arrays, metadata.get("notes", "")):
        raise InputError(f"{path} is damaged (its checksum is wrong).")
    return arrays, json.loads(metadata["notes"])


def holds_arrays(path: Path, arrays: Arrays, notes: Any) -> bool:
    """Returns whether the file is whole and has just these. Saving may give other bytes."""
    try:
        found, found_notes = load_arrays(path)
    except InputError:
        return False
    return found_notes == notes and _checksum(found, "") == _checksum(arrays, "")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The state after `step` steps.

    Attributes:
      step: Steps done.
      arrays: The state.
      rows: Every row of metrics so far.
      secrets: State that would reveal noise. It goes to a file of its own, which is deleted
        when the run ends.
    """

    step: int
    arrays: Arrays
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    secrets: Arrays = dataclasses.field(default_factory=dict)


class Checkpoints:
    """The checkpoints in one folder. `client_states` is the path of what clients keep."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.client_states = folder / "client_states.sqlite"

    def _path(self, step: int, kind: str = "step") -> Path:
        return self._folder / f"{kind}-{step:08d}.safetensors"

    def steps(self, kind: str = "step") -> list[int]:
        """Returns the steps that have a file of this kind, newest first."""
        files = self._folder.glob(f"{kind}-{'[0-9]' * 8}.safetensors")
        return sorted((int(path.stem.rpartition("-")[2]) for path in files), reverse=True)

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint, and deletes all but the one before it and all earlier secrets."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if checkpoint.secrets:
            save_arrays(self._path(checkpoint.step, "secret"), checkpoint.secrets)
        save_arrays(self._path(checkpoint.step), checkpoint.arrays, checkpoint.rows)
        for step in self.steps()[2:]:
            self._path(step).unlink()
        self.forget_secrets(but=checkpoint.step)

    def load(self, step: int) -> Checkpoint:
        """Returns the checkpoint of a step, with its secrets if they are still there."""
        arrays, rows = load_arrays(self._path(step))
        has_secrets = step in self.steps("secret")
        secrets = load_arrays(self._path(step, "secret"))[0] if has_secrets else {}
        return Checkpoint(step, arrays, rows, secrets)

    def newest_whole(self) -> tuple[Checkpoint | None, dict[int, InputError]]:
        """Returns the checkpoint to go on from, and what is wrong with each newer one."""
        damaged: dict[int, InputError] = {}
        for step in self.steps():
            try:
                return self.load(step), damaged
            except InputError as error:
                damaged[step] = error
        return None, damaged

    def set_aside(self, step: int) -> None:
        """Renames a damaged checkpoint, so that it is never read again."""
        self._path(step).replace(self._path(step, "damaged"))

    def forget_secrets(self, but: int | None = None) -> None:
        """Deletes the secrets of every step, or of every step but one."""
        for step in self.steps("secret"):
            if step != but:
                self._path(step, "secret").unlink()

    def forget_unnoised(self) -> None:
        """Deletes what only an unfinished run needs, and what shows data or noise exactly."""
        self.forget_secrets()
        self.client_states.unlink(missing_ok=True)
        self._path(0).unlink(missing_ok=True)  # Its time would show how long a search took.
