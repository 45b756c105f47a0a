"""Runs the same commands by several routes, such as a GPU's and the CPU's, to compare results."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from filmfed.runs.checkpoints import load_arrays
from filmfed.runs.stored import RESULT, WEIGHTS

_SECONDS = 900  # Only against a hang.
_LINES_SHOWN = 15


@dataclasses.dataclass(frozen=True)
class Route:
    """A way to run commands: flags that are added to each, and whether GPUs are hidden."""

    name: str
    flags: tuple[str, ...]
    hides_gpus: bool = False


CPU = Route("on the CPU", ("--compile=never",), hides_gpus=True)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a command went on a route.

    Attributes:
      failure: Why it did not finish, or None if it did.
      weights: The classifier's trained weights, if the command trains one.
    """

    failure: str | None = None
    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def difference_from(self, reference: "Outcome") -> float:
        """Returns the largest gap between the weights, as a share of how far the head moved."""
        gaps = [np.abs(self.weights[name] - x).max() for name, x in reference.weights.items()]
        return float(np.max(gaps) / np.abs(reference.weights["head.weight"]).max())


def run_routes(
    commands: Mapping[str, Sequence[str]], routes: Sequence[Route], folder: Path
) -> dict[Route, dict[str, Outcome]]:
    """Runs the routes side by side, each in a process and with a cache of its own.

    Args:
      commands: Command lines, by name. A route runs them in order, until one fails.
      routes: The ways to run them.
      folder: Where the commands run. It holds any files that they read.

    Returns:
      For each route, the outcome of each command that it tried.
    """
    deadline = time.monotonic() + _SECONDS
    with contextlib.ExitStack() as stack:
        processes = {}
        for route in routes:
            processes[route] = stack.enter_context(_start(commands, route, folder))
            stack.callback(processes[route].kill)
        return {
            route: _outcomes(commands, folder / route.name, _wait(process, deadline))
            for route, process in processes.items()
        }


def _start(
    commands: Mapping[str, Sequence[str]], route: Route, folder: Path
) -> subprocess.Popen[bytes]:
    own = folder / route.name
    own.mkdir()
    lines = [[*line, *route.flags, f"--output_dir={own / name}"] for name, line in commands.items()]
    program = f"from filmfed.flags.launcher import run; exit(any(map(run, {lines!r})))"
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"} if route.hides_gpus else {}
    with open(own / "log", "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-X", "utf8", "-c", program],
            cwd=folder,
            env=os.environ | {"FILMFED_CACHE": str(own / "cache")} | hidden,
            stdout=log,
            stderr=log,
        )


def _wait(process: subprocess.Popen[bytes], deadline: float) -> str:
    """Returns how the process ended."""
    try:
        return f"It ended with status {process.wait(max(1, deadline - time.monotonic()))}."
    except subprocess.TimeoutExpired:
        return f"It did not end in {_SECONDS} s."


def _outcomes(commands: Mapping[str, object], folder: Path, ending: str) -> dict[str, Outcome]:
    found: dict[str, Outcome] = {}
    for name in commands:
        if not (folder / name / RESULT).exists():
            last = (folder / "log").read_text("utf-8", "replace").splitlines()[-_LINES_SHOWN:]
            return found | {name: Outcome("\n".join([ending, *last]))}
        path = folder / name / WEIGHTS
        found[name] = Outcome(weights=load_arrays(path)[0] if path.exists() else {})
    return found
