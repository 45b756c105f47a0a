"""Runs by their flags, each in a folder named after them, so that a benchmark resumes."""

import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filmfed import centralized, fl
from filmfed.files import digest
from filmfed.flags import launcher
from filmfed.models.metrics import headline

SEEDS = (0, 1, 2)
TRAINERS: dict[str, Callable[[Any], object]] = {"fl-train": fl.train, "probe": centralized.probe}


def finished_run(root: Path, command: str, flags: Sequence[str]) -> Path:
    """Returns the folder under `root` of a command with these flags, and runs it if need be."""
    folder = root / digest(command, *flags)[:12]
    if not (folder / "result.json").exists():
        config, *_ = launcher.command(command).parse(
            [*flags, "--benchmark", f"--output_dir={folder}"]
        )
        TRAINERS[command](config)
    return folder


def seeded_runs(root: Path, command: str, flags: Sequence[str]) -> list[Path]:
    """Returns the folders of one finished run for each of `SEEDS`."""
    return [finished_run(root, command, [*flags, f"--seed={seed}"]) for seed in SEEDS]


def over_seeds(root: Path, flags: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the results of `fl-train` with these flags, for each of `SEEDS`."""
    folders = seeded_runs(root, "fl-train", flags)
    return [json.loads((folder / "result.json").read_text("utf-8")) for folder in folders]


def mean_and_deviation(fractions: Sequence[float]) -> str:
    """Returns the mean ± the standard deviation, in percent."""
    return f"{100 * statistics.mean(fractions):.1f} ± {100 * statistics.stdev(fractions):.1f}"


def test_score(results: Sequence[dict[str, Any]]) -> str:
    """Returns the mean ± the standard deviation of the results' main test metric."""
    return mean_and_deviation([headline(result["test"])[1] for result in results])
