"""Keeps a run's files, which are as sensitive as its data, from other accounts on the machine."""

import contextlib
import os
from pathlib import Path

from filmfed.runs import stored

_OWN_FILES = (
    *(stored.CONFIG, stored.RESULT, stored.METRICS, stored.LEDGER, stored.WEIGHTS),
    *(stored.MODEL_CARD, stored.EARLIER, "checkpoints", "tensorboard", "learning_curve.png"),
    *("closed_form.safetensors", "trials.json", "noised_scores.json", stored.RELEASE),
)


def own_entries(folder: Path) -> list[Path]:
    """Returns what filmfed wrote in a run's folder."""
    return [
        path
        for path in folder.iterdir()
        if path.name in _OWN_FILES or os.path.exists(path / stored.CONFIG)
    ]


def keep_to_owner(folder: Path) -> None:
    """Takes away the rights of others to all of a run's files but its release.

    The folder itself is closed too, unless it also holds other things, as a home folder would.
    """
    own = own_entries(folder)
    closed = [path for path in own if path.name in _OWN_FILES and path.name != stored.RELEASE]
    if all(path in own or path.name.startswith(".") for path in folder.iterdir()):
        closed.append(folder)
    for path in closed:
        with contextlib.suppress(PermissionError):  # Some file systems have no such rights.
            path.chmod(path.stat().st_mode & 0o700)
