"""Grids of runs: each in its own folder, so that a sweep resumes and one failure costs one run."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.run_folder import RunFolder
from filmfed.spec.grid import Point, joined, place_of
from filmfed.spec.request import COMMANDS, Request
from filmfed.training.workers import start_workers

Run = dict[str, Any]
_KEPT = ("test", "validation", "noised_scores", "privacy", "account", "error")
_LONGEST_NAME = 120


class RunPoints(Protocol):
    """Runs or resumes points of a sweep."""

    def __call__(self, points: Sequence[Point], seeds: slice = ...) -> list[Run]:
        """Returns the runs of each point in turn, over these of the sweep's seeds."""


def over_seeds(sweep: Request, points: Sequence[Point], seeds: slice = slice(None)) -> list[Point]:
    """Returns each point once for each of these of the sweep's seeds."""
    first = sweep.spec.seed
    chosen = range(first, first + sweep.config.value_of("seeds"))[seeds]
    return [joined(point, {"seed": seed}) for point in points for seed in chosen]


def announce_idle_flags(sweep: Request) -> None:
    """Names the flags that no run uses, and those that every point of the grid replaces."""
    sweep.announce_unused()
    varied = [name for name in sweep.points[0] if all(name in point for point in sweep.points)]
    if replaced := [f"--{name}" for name in varied if sweep.config.is_given(name)]:
        log.warning("The values of --grid take the place of %s.", ", ".join(replaced))


def request_at(sweep: Request, point: Point, root: Path) -> Request:
    """Returns one run of a sweep, in a folder under `root` that is named after its point."""
    command = str(COMMANDS[sweep.command].each_run)
    kind = COMMANDS[command].config
    full = ",".join(f"{name}={value}" for name, value in place_of(point).items())
    name = re.sub(r"[^\w.,=+-]", "_", full)
    if name != full or len(name) > _LONGEST_NAME:
        name = f"{name[-_LONGEST_NAME:]}-{digest(full)[:8]}"
    at_point = sweep.config.changed(
        **point, output_dir=str(root / name), workers=0, ray_address=None
    )
    values = {flag: at_point.value_of(flag) for flag in kind.names()}
    if values["noise_seed"] is not None:  # Else runs without noise would share their cohorts.
        values["noise_seed"] = int(digest(values["noise_seed"], full), 16)
    run = Request(command, kind(**values), sweep.own_parts, sweep.former_defaults)
    # The sweep has named the flags that no run uses, and others are used by other runs.
    return run.changed(**{flag: kind.defaults()[flag] for flag in run.unused()})


def _attempt(train: Callable[[Request], Run], request: Request) -> Run:
    log.info("Run %s", request.execution.folder.output_dir)
    try:
        return dict(train(request))
    except OSError:  # A full disk would fail every run alike.
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return {"error": cause}


@contextlib.contextmanager
def grid_runner(
    folder: RunFolder,
    sweep: Request,
    train: Callable[[Request], Run],
    modules: Sequence[ModuleType] = (),
) -> Iterator[RunPoints]:
    """Begins a sweep.

    Args:
      folder: The sweep's own.
      sweep: Its flags.
      train: Runs one request.
      modules: The user's own, which workers may lack.

    Yields:
      A function that runs points. A run has its flags in "settings", and its place in the sweep's
      table in "cell". One that failed has an "error".
    """
    announce_idle_flags(sweep)
    data, settings, failures = sweep.spec.data, sweep.execution.workers, []
    is_named = bool(data.dataset_name) and "/" not in data.dataset_name and not data.data_path
    facts = DataFacts(is_public=data.benchmark or is_named, keys=())
    config = folder.next_config(sweep.recorded(), facts)
    # Each run may refuse to be extended, and the earlier command must then still work.
    folder.begin(config | folder.raised)
    with contextlib.ExitStack() as stack:
        if settings.uses_ray:
            workers = stack.enter_context(start_workers(settings, lambda: train, modules))

        def run_points(points: Sequence[Point], seeds: slice = slice(None)) -> list[Run]:
            seeded = over_seeds(sweep, points, seeds)
            requests = [request_at(sweep, point, folder.path) for point in seeded]
            if settings.uses_ray:
                results = workers.map(_attempt, requests)
            else:
                results = (_attempt(train, request) for request in requests)
            runs = []
            for point, request, result in zip(seeded, requests, results, strict=True):
                output_dir = request.execution.folder.output_dir
                if "error" in result:
                    log.warning("%s failed: %s", output_dir, result["error"])
                    failures.append(output_dir)
                kept = {key: result[key] for key in _KEPT if key in result}
                cell = {axis: value for axis, value in place_of(point).items() if axis != "seed"}
                runs.append(
                    {"output_dir": output_dir, "settings": dict(point), "cell": cell, **kept}
                )
            return runs

        yield run_points
    if folder.raised and not failures:
        folder.begin(config)
