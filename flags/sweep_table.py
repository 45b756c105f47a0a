"""The table with which a sweep ends. Its last axis gives the columns, and the others the rows."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from filmfed.flags.tables import print_table
from filmfed.models.metrics import headline
from filmfed.privacy.guarantee import rounded_up
from filmfed.spec.grid import as_flags

_Runs = Sequence[Mapping[str, Any]]
_METRICS = {"macro_ap": "macro average precision", "f1": "F1"}


def print_tables(runs: _Runs) -> None:
    """Prints the mean and the standard deviation over seeds of each cell's scores, and its ε.

    Each stage of the few-shot paper's search has axes of its own, and so a table of its own.
    """
    kept = [run for run in runs if not run.get("is_beaten")]
    winners = {repr(run["cell"]): run for run in kept if "tuned" in run and "error" not in run}
    if winners:
        print("Chosen on validation data:")
    for run in winners.values():
        print(" ", *map(shown, run["cell"].values()), as_flags(run["tuned"]))
    for axes in dict.fromkeys(tuple(run["cell"]) for run in kept):
        stage = [run for run in kept if tuple(run["cell"]) == axes]
        splits = [name for name in ("validation", "test") if any(run.get(name) for run in stage)]
        for split in splits:
            print(f"\n{_caption(stage, split)}")
            print_table(_rows(stage, axes, split))
        if not splits and not all("error" in run for run in stage):
            print("\nThe data has no held-out split, so the runs have no scores.")
            print_table(_rows(stage, axes, "test"))
    print()


def shown(value: object) -> str:
    """Returns a value on an axis as a table shows it."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _caption(runs: _Runs, split: str) -> str:
    metrics = dict.fromkeys(headline(run[split])[0] for run in runs if run.get(split))
    words = " or ".join(_METRICS.get(name, name) for name in metrics)
    seeds = len({run["settings"]["seed"] for run in runs})
    over = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    return f"{split.capitalize()} {words} (%), {over}:"


def _rows(runs: _Runs, axes: Sequence[str], split: str) -> list[dict[str, str]]:
    """A single axis gives rows. Each ε stands once where a whole row or column shares it."""
    down, across = (axes[:-1], axes[-1]) if len(axes) > 1 else (axes, None)
    cells: dict[tuple[str, ...], dict[str, list[Mapping[str, Any]]]] = {}
    for run in runs:
        names = tuple(shown(run["cell"][axis]) for axis in down)
        column = f"{across}={shown(run['cell'][across])}" if across else split
        cells.setdefault(names, {}).setdefault(column, []).append(run)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    budgets = [[_budget(row.get(column, [])) for column in columns] for row in cells.values()]
    by_row = [_shared(row) for row in budgets]
    by_column = [_shared(column) for column in zip(*budgets, strict=True)]
    rows = []
    for (names, row), own, shared in zip(cells.items(), budgets, by_row, strict=True):
        line = dict(zip(down, names, strict=True))
        for column, budget in zip(columns, own, strict=True):
            line[column] = _score(row.get(column, []), split)
            if None in by_row and None in by_column and budget:
                line[column] += f" at {budget}"
        rows.append(line if None in by_row else line | {"true (ε, δ)": str(shared)})
    if None in by_row and None not in by_column:
        footer = dict.fromkeys(down, "") | {down[-1]: "true (ε, δ)"}
        rows.append(footer | dict(zip(columns, map(str, by_column), strict=True)))
    return rows


def _shared(budgets: Sequence[str]) -> str | None:
    known = set(budgets) - {""}
    return "".join(known) if len(known) <= 1 else None


def _budget(runs: _Runs) -> str:
    guarantees = [run["privacy"] for run in runs if "error" not in run]
    if not guarantees or not all(guarantees):
        return "not private" if guarantees else ""
    bounds = (max(float(each[name]) for each in guarantees) for name in ("epsilon", "delta"))
    return f"({', '.join(map(rounded_up, bounds))})"


def _score(runs: _Runs, split: str) -> str:
    scores = [100 * headline(run[split])[1] for run in runs if run.get(split)]
    failed = sum("error" in run for run in runs)
    if not scores:
        return "failed" if failed else "-"
    deviation = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.1f}{deviation}" + (f" ({failed} failed)" if failed else "")
