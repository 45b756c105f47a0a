"""Run folders to one self-contained page, with its tables and figures as files beside it."""

from pathlib import Path

import pandas as pd

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import read_json, to_json, write_atomically
from filmfed.reports.charts import Chart
from filmfed.reports.config import ReportConfig
from filmfed.reports.page.render import Part, file_of, render
from filmfed.reports.pooling import pool
from filmfed.reports.runs import UNFINISHED, Found, read_runs
from filmfed.reports.sections import (
    answer,
    attacks,
    communication,
    comparison,
    curves,
    guarantees,
    overview,
    privacy_cost,
    shots,
    users,
)
from filmfed.reports.tables import Table, printable

PAGE = "report.html"
_WRITTEN = ".written.json"
_HIDDEN = (
    " Of private runs on private data, it shows only what ε covers: scores of held-out records "
    "have noise, bytes are expected values, and losses, times, attacks and paths are left out. "
    "--owner_only shows them."
)
_SECTIONS = {
    "Results": overview.parts,
    "Privacy": guarantees.parts,
    "Whom privacy costs": privacy_cost.parts,
    "Users and classes": users.parts,
    "Beside the papers": comparison.parts,
    "Communication": communication.parts,
    "Few-shot learning": shots.parts,
    "Probes": curves.probe_parts,
    "Membership inference": attacks.parts,
    "Learning curves": curves.parts,
    "Runs": overview.provenance,
}


def write_report(config: ReportConfig) -> Path:
    """Writes the report of the config's runs, and returns the path of its HTML page."""
    found = read_runs(config.runs, owner_only=config.owner_only)
    runs, problems = found.runs, found.problems
    if not runs and not problems:
        raise InputError(f"No run folders in {', '.join(config.runs)}. Point --runs at some.")
    folder = _made(Path(config.output_dir).expanduser())
    settings = pool(runs, problems) if runs else pd.DataFrame({"seeds": []})
    sections: dict[str, list[Part]] = {
        "Problems": [Table("problems", "Folders", _causes(found))],
        "Corrections": [guarantees.corrections(runs)],
    }
    if runs:
        sections |= {title: list(parts(settings)) for title, parts in _SECTIONS.items()}
    sections = {
        title: filled
        for title, parts in sections.items()
        if (filled := [part for part in parts if isinstance(part, Chart) or len(part.frame)])
    }
    answers = answer.answers(settings) if runs else []
    curve = list(answer.against_epsilon(settings)) if runs else []
    summary = f"Finished runs: {settings.seeds.sum():.0f}. Settings: {len(settings)}."
    if problems:
        summary += f" Folders with problems: {len(problems)}."
        causes = "".join(f"\n  {path}: {cause}" for path, cause in problems.items())
        log.warning("These folders are unfinished, failed, damaged or repeated:%s", causes)
    if corrected := sum(bool(run.corrections) for run in runs):
        summary += f" Runs with corrections: {corrected}."
        log.warning(
            "An earlier release began some of these runs, and their ε may not hold. "
            "The page lists why for each, and CHANGELOG.md says what to do."
        )
    if config.owner_only:
        summary += " This page shows what ε does not cover, so do not pass it on."
    elif found.hides:
        summary += _HIDDEN
    log.info("%s", summary)
    parts = [*curve, *(part for parts in sections.values() for part in parts)]
    _write_files(folder, parts, shared=not config.owner_only)
    page = render(settings, summary, answers, curve, sections)
    write_atomically(folder / PAGE, page, shared=not config.owner_only)
    return folder / PAGE


def _causes(found: Found) -> pd.DataFrame:
    def shown(cause: str) -> str:
        if found.hides and cause != UNFINISHED:
            return "It failed, or is damaged or repeated. `report` prints the cause when it runs."
        return printable(cause)

    rows = [(found.name_of(path), shown(cause)) for path, cause in found.problems.items()]
    return pd.DataFrame(rows, columns=["folder", "cause"])


def _made(folder: Path) -> Path:
    try:
        for name in ("tables", "figures"):
            (folder / name).mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write the report to {folder}: {error.strerror}.") from None
    return folder


def _write_files(folder: Path, parts: list[Part], *, shared: bool) -> None:
    """Removes what an earlier report wrote here, so that no stale table passes for a new one."""
    earlier = read_json(folder / _WRITTEN) if (folder / _WRITTEN).exists() else []
    for path in (*folder.glob("tables/*.csv"), *folder.glob("figures/*.svg")):
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
    write_atomically(folder / _WRITTEN, to_json([file_of(part) for part in parts]), shared=shared)
    for part in parts:
        content = part.csv() if isinstance(part, Table) else part.svg
        write_atomically(folder / file_of(part), content, shared=shared)
