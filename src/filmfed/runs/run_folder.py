"""A run's folder: its settings, checkpoints, metrics and result."""

import contextlib
import csv
import dataclasses
import io
import os
import platform
import resource
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import filmfed
from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import PARTIAL_SUFFIX, locked, plain, read_json, to_json, write_atomically
from filmfed.runs import migrations
from filmfed.runs.checkpoints import Checkpoint, Checkpoints, load_arrays
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.ledger import Ledger
from filmfed.runs.permissions import own_entries
from filmfed.runs.settings import FolderSettings
from filmfed.runs.stored import (
    CONFIG,
    LEDGER,
    METRICS,
    RESULT,
    WEIGHTS,
    has_results,
    read_config,
    read_result,
)
from filmfed.versions import version_of

EXTENDED = "This run was extended"
_LIBRARIES = ("tensorflow", "tensorflow-privacy", "dp-accounting", "numpy")


def peak_rss_mb() -> int:
    """Returns the most memory that this process has held so far, in MiB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)


class RunFolder:
    """A locked run folder. Get one from `locked_folder`.

    Attributes:
      path: The folder.
      settings: How often it is written.
      config: `config.json`, as it is stored now. Empty in a new folder.
      is_begun: Whether an earlier command wrote more than `config.json`. A run that failed before
        that may begin anew, on mended data.
      resolved: What the run worked out from its settings and data when it first began.
      raised: The earlier value of each flag that this command has raised.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        settings: FolderSettings,
        parts: Mapping[str, str],
        given_data: str | None,
    ) -> None:
        self.path, self.settings, self._command, self._parts = path, settings, command, dict(parts)
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.ledger = Ledger.open(path / LEDGER)
        self.config = read_config(path) if (path / CONFIG).exists() else {}
        self.is_begun = bool(self.config) and has_results(path)
        self.resolved: dict[str, Any] = self.config["resolved"] if self.is_begun else {}
        self._history = dict(self.config["history"] if self.is_begun else migrations.NEW_HISTORY)
        self._history["given_data"] = given_data or self._history["given_data"]
        self._history["working_directory"] = os.getcwd()
        self.raised: dict[str, Any] = {}

    def go_on(self, raised: Mapping[str, Any], former_defaults: Mapping[str, Any]) -> None:
        """Notes what a command that resumes the run has raised, and the defaults that it keeps."""
        self.raised = dict(raised)
        lengths = {name: earlier for name, earlier in raised.items() if name != "epsilon"}
        self._history["extended_from"] = lengths | self._history["extended_from"]
        self._history["former_defaults"] = dict(former_defaults)

    def next_config(
        self,
        flags: Mapping[str, Any],
        data: DataFacts,
        fixed: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> dict[str, Any]:
        """Returns the `config.json` with which the run would go on. Nothing is written.

        Args:
          flags: All of the run's flags.
          data: What is known of the run's data.
          fixed: Facts, as of the data, that must not have changed.
          **more: What else the run has worked out. Its first values are the ones that stay.
        """
        facts = plain(dict(fixed or {}))
        changed = [name for name in facts if self.resolved.get(name, facts[name]) != facts[name]]
        self.refuse([f"its {name.replace('_', ' ')} changed" for name in changed])
        versions = {"filmfed": filmfed.__version__, "python": platform.python_version()}
        config = {
            "format_version": migrations.FORMAT_VERSION,
            "command": self._command,
            **flags,
            "parts": self._parts,
            "resolved": {**facts, **more, **self.resolved},
            "data": dataclasses.asdict(data),
            "charge": self.config.get("charge"),
            "history": self._history,
            "versions": versions | {name: version_of(name) for name in _LIBRARIES},
        }
        return dict(plain(config))

    def begin(self, config: dict[str, Any]) -> None:
        """Writes `config.json`, from `next_config`."""
        write_atomically(self.path / CONFIG, to_json(config))
        self.config, self.resolved = config, config["resolved"]
        if migrations.corrections(config, None):
            found = migrations.corrections(config, (self.result() or {}).get("privacy"))
            log.warning("%s: %s", self.path, "\n  ".join(found))

    def refuse(self, differences: list[str]) -> None:
        """Raises an `InputError` that lists how the stored run differs, if it does at all."""
        if differences:
            raise InputError(
                f"{self.path} holds another run: {'; '.join(differences)}. "
                "Undo that change, or choose another --output_dir."
            )

    def result(self) -> dict[str, Any] | None:
        """Returns `result.json`, or None if the run has not finished."""
        return read_result(self.path) if (self.path / RESULT).exists() else None

    def has_whole_model(self) -> bool:
        """Returns whether the stored weights can be read, and warns if they cannot."""
        try:
            load_arrays(self.path / WEIGHTS)
        except InputError as error:
            log.warning("%s Rebuilding it from the checkpoint.", error)
            return False
        return True

    def planned_segments(self, steps: int, *, is_correlated: bool) -> list[int]:
        """Returns what the run will be charged once it has `steps`. Nothing is changed."""
        found, _ = self.checkpoints.newest_whole()
        step, released = (
            found.step if found else 0,
            max([self.ledger.released, *self.checkpoints.steps()]),
        )
        lacks_noise = is_correlated and found and not found.secrets and step < steps
        if step < released or lacks_noise:
            return self.ledger.segments_if_restarted(step, released, steps)
        return self.ledger.segments(steps)

    def restore(self) -> Checkpoint | None:
        """Returns the newest whole checkpoint. Steps that were written after it stay charged."""
        self.ledger.release(max(self.checkpoints.steps(), default=0))
        found, damaged = self.checkpoints.newest_whole()
        for step, error in damaged.items():
            log.warning("%s Falling back to the state before it.", error)
            self.checkpoints.set_aside(step)
        step = found.step if found else 0
        if step < self.ledger.released:
            log.warning(
                "Steps %d to %d will run again. In a private run, both attempts count towards ε.",
                step + 1,
                self.ledger.released,
            )
            # Correlated noise must not go on from a state that other steps have gone on from.
            self.checkpoints.forget_secrets()
            found = dataclasses.replace(found, secrets={}) if found else None
            self.ledger.restart_at(step)
        return migrations.migrated_checkpoint(found, self.config) if found else None

    def restart_lost_noise(self, steps: int) -> None:
        """Starts correlated noise anew if its state is lost. Both draws are then charged."""
        checkpoint = self.restore()
        if checkpoint and not checkpoint.secrets and checkpoint.step < steps:
            self.ledger.restart_at(checkpoint.step)

    def kept_secret(self, name: str, drawn: int) -> int:
        """Returns a secret number that outlives interruptions. At first it is `drawn`."""
        found = self.restore()
        kept = int(found.secrets.get(name, drawn)) if found else drawn
        self.checkpoints.save(Checkpoint(0, {}, secrets={name: np.array(kept)}))
        return kept

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint and then its metrics, so that nothing shows which a crash undoes."""
        (self.path / RESULT).unlink(missing_ok=True)
        self.checkpoints.save(checkpoint)
        self.ledger.release(checkpoint.step)
        self.write_metrics(checkpoint.rows)

    def write_metrics(self, rows: list[dict[str, Any]]) -> None:
        """Writes `metrics.csv`, with a column for every key of any row."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path / METRICS, text.getvalue())

    def finish(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Writes `result.json`. The guarantee gets notes on what the folder's history means."""
        whole = {"peak_rss_mb": peak_rss_mb(), **result}
        whole["format_version"] = migrations.FORMAT_VERSION
        if privacy := whole.get("privacy"):
            whole["privacy"] = privacy | {"notes": [*privacy["notes"], *self._extensions()]}
        whole = plain(migrations.migrated_result(whole, self.config))
        if not (self.path / RESULT).exists() or read_json(self.path / RESULT) != whole:
            write_atomically(self.path / RESULT, to_json(whole))
        self.checkpoints.forget_unnoised()
        log.info("The run is in %s", self.path)
        return whole

    def hide_running_time(self) -> None:
        """Gives all files one time. How long a charged search ran hints at its secret length."""
        now = time.time()
        for path in (
            *own_entries(self.path),
            *self.path.glob("checkpoints/*"),
            self.path / ".lock",
        ):
            os.utime(path, (now, now))

    def _extensions(self) -> list[str]:
        """A length that depends on results is covered only by the ε of its limit."""
        return [
            f"{EXTENDED} from --{name}={length}. If its results could have led you to extend it "
            "further, state the ε of the longest run that you would have allowed."
            for name, length in self._history["extended_from"].items()
        ]


@contextlib.contextmanager
def locked_folder(
    path: Path,
    command: str,
    settings: FolderSettings,
    parts: Mapping[str, str],
    given_data: str | None,
) -> Iterator[RunFolder]:
    """Makes or opens a run's folder, and keeps other processes out of it.

    Args:
      path: The folder. If it is new and the run is refused, it is removed again.
      command: The command that runs there.
      settings: How often the folder is written.
      parts: The fingerprint of each of the user's own parts.
      given_data: A digest of data in memory, by which a default folder is found again.
    """
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        strangers = [name for name in os.listdir(path) if not name.startswith(".")]
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot use {path} as a run folder: {error.strerror}.") from None
    if CONFIG not in strangers and {RESULT, METRICS, WEIGHTS, "checkpoints"} & set(strangers):
        raise InputError(f"{path} holds results but no {CONFIG}. Choose another --output_dir.")
    with locked(path / ".lock", busy_message=f"Another process is using {path}."):
        for folder in (path, path / "checkpoints"):
            for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
        try:
            yield RunFolder(path, command, settings, parts, given_data)
        finally:
            if created and os.listdir(path) == [".lock"]:  # Refused before it began.
                (path / ".lock").unlink()
                with contextlib.suppress(OSError):  # Something else is in a parent by now.
                    for folder in created:
                        folder.rmdir()
