"""Grids of runs: each in its own folder, so that a sweep resumes and one failure costs one run."""

import contextlib
import csv
import dataclasses
import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from filmfed.console import log
from filmfed.errors import InputError, suggestion
from filmfed.files import digest
from filmfed.settings import Settings, setting, value_type
from filmfed.training.workers import start_workers

Point = dict[str, Any]
Run = dict[str, Any]
_KEPT = ("test", "validation", "noised_scores", "privacy", "account", "error")
_LONGEST_NAME = 120
MAX_POINTS = 100_000
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SET_BY_THE_SWEEP = ("seed", "output_dir", "workers", "ray_address")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    """Sweep"""

    grid: tuple[str, ...] = setting(
        (), "An axis, as FLAG=VALUE,VALUE,... Repeat it for more axes.", may_change=True
    )
    seeds: int = setting(
        3, "Runs of each point, from --seed upward.", at_least=1, at_most=10_000, may_change=True
    )


def grid_points(axes: Sequence[str], config_class: type[Settings]) -> list[Point]:
    """Every combination of the axes' values. Axes of one flag are joined.

    Args:
      axes: Each is FLAG=VALUE,VALUE,... A value that holds a comma stands in double quotes.
      config_class: Whose fields the flags are.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    values: dict[str, list[Any]] = {}
    for axis in axes:
        flag, _, listed = axis.partition("=")
        name = flag.strip().lstrip("-")
        if name not in fields or name in _SET_BY_THE_SWEEP:
            hint = " For seeds, use --seeds." if name == "seed" else suggestion(name, fields)
            raise InputError(f"--grid={axis}: {name} is not a flag that a sweep can vary.{hint}")
        kind = value_type(fields[name])
        try:
            words = next(csv.reader([listed], skipinitialspace=True, strict=True)) or [""]
            more = [_value_of(word.strip(), kind) for word in words]
        except (ValueError, KeyError, csv.Error):
            raise InputError(f"--grid={axis}: give {kind.__name__} values, with commas.") from None
        values[name] = list(dict.fromkeys([*values.get(name, []), *more]))
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        raise InputError(f"--grid has {count:,} points. The most is {MAX_POINTS:,}.")
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def _value_of(word: str, kind: type) -> Any:
    if not word:
        raise ValueError("The value is empty.")
    return _BOOLEANS[word.lower()] if kind is bool else kind(word)


def as_flags(point: Mapping[str, Any]) -> str:
    """The flags that choose a point, quoted so that a shell reads them back."""
    return " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in point.items())


def config_at(base: Any, config_class: type[Settings], point: Mapping[str, Any], root: Path) -> Any:
    """The config of one run, in a folder named after its point."""
    values = {field.name: getattr(base, field.name) for field in dataclasses.fields(config_class)}
    for chosen, other in (("epsilon", "noise_multiplier"), ("noise_multiplier", "epsilon")):
        if chosen in point:
            values[other] = None
    full = ",".join(f"{name}={value}" for name, value in point.items())
    name = re.sub(r"[^\w.,=+-]", "_", full)
    if name != full or len(name) > _LONGEST_NAME:
        name = f"{name[-_LONGEST_NAME:]}-{digest(full)[:8]}"
    values.update(point, output_dir=str(root / name))
    if values.get("noise_seed") is not None:  # Else runs without noise would share their cohorts.
        values["noise_seed"] = int(digest(values["noise_seed"], full), 16)
    if "workers" in values:
        values.update(workers=0, ray_address=None)
    return config_class(**values)


def _attempt(train: Callable[[Any], Run], config: Any) -> Run:
    log.info("Run %s", config.output_dir)
    try:
        return dict(train(config))
    except OSError:  # A full disk would fail every run alike.
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return {"error": cause}


@contextlib.contextmanager
def grid_runner(
    train: Callable[[Any], Run],
    sweep: Any,
    config_class: type[Settings],
    root: Path,
    modules: Sequence[ModuleType] = (),
) -> Iterator[Callable[[Sequence[Point]], list[Run]]]:
    """Yields a function that runs points over the sweep's seeds. A failed run has an "error"."""
    pool = (
        start_workers(sweep, lambda: train, modules) if sweep.uses_ray else contextlib.nullcontext()
    )
    with pool as workers:

        def run_points(points: Sequence[Point]) -> list[Run]:
            seeds = range(sweep.seed, sweep.seed + sweep.seeds)
            seeded = [{**point, "seed": seed} for point in points for seed in seeds]
            configs = [config_at(sweep, config_class, point, root) for point in seeded]
            results = (
                workers.map(_attempt, configs) if workers else (_attempt(train, c) for c in configs)
            )
            runs = []
            for point, config, result in zip(seeded, configs, results, strict=True):
                if "error" in result:
                    log.warning("%s failed: %s", config.output_dir, result["error"])
                kept = {key: result[key] for key in _KEPT if key in result}
                runs.append({"output_dir": config.output_dir, "settings": point, **kept})
            return runs

        yield run_points
