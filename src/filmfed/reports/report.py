"""Run folders to one self-contained page, with its tables and figures as files beside it."""

from pathlib import Path

import pandas as pd

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.files import read_json, to_json, write_atomically
from filmfed.reports import glossary
from filmfed.reports.charts import Chart
from filmfed.reports.config import ReportConfig
from filmfed.reports.contents import Contents, Part, stem_of
from filmfed.reports.latex import writing as latex
from filmfed.reports.layout import Names
from filmfed.reports.page.render import render
from filmfed.reports.pooling import pool
from filmfed.reports.runs import UNFINISHED, Found, read_runs
from filmfed.reports.sections import (
    adaptations,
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

PAGE, DOCUMENT = "report.html", "report.tex"
_WRITTEN = ".written.json"
_HIDDEN = (
    " Of private runs on private data, it shows only what ε covers: scores of held-out records "
    "have noise, bytes are expected values, and losses, times, attacks and paths are left out. "
    "--owner_only shows them."
)
_SECTIONS = {
    "Adaptations": adaptations.parts,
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
    is_ranked = bool(runs) and bool(settings.validation.notna().any())
    if not is_ranked and len(settings) > 1:
        summary += " No setting has a validation score, so none is ranked."
    if config.owner_only:
        summary += " This page shows what ε does not cover, so do not pass it on."
    elif found.hides:
        summary += _HIDDEN
    log.info("%s", summary)
    contents = Contents(
        summary=summary,
        answers=answer.answers(settings) if runs else [],
        curves=list(answer.against_epsilon(settings)) if runs else [],
        is_ranked=is_ranked,
        terms=glossary.terms(settings) if runs else {},
        sections=sections,
        names=Names(settings),
    )
    _write_files(folder, _files(contents), shared=not config.owner_only)
    return folder / PAGE


def _causes(found: Found) -> pd.DataFrame:
    def shown(cause: str) -> str:
        if found.hides and cause != UNFINISHED:
            return "It failed, or is damaged or repeated. The report command prints the cause."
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


def _files(contents: Contents) -> dict[str, str | bytes]:
    """Returns the contents of each of the report's files, by its path. The page comes last."""
    files: dict[str, str | bytes] = {}
    for part in contents.parts:
        stem = stem_of(part)
        if isinstance(part, Table):
            files |= {f"{stem}.csv": part.csv(), f"{stem}.tex": latex.table(part, contents.names)}
        else:
            files |= {f"{stem}.svg": part.svg, f"{stem}.pdf": part.pdf}
    return files | {DOCUMENT: latex.document(contents), PAGE: render(contents)}


def _write_files(folder: Path, files: dict[str, str | bytes], *, shared: bool) -> None:
    """Removes what an earlier report wrote here, so that no stale table passes for a new one."""
    earlier = read_json(folder / _WRITTEN) if (folder / _WRITTEN).exists() else []
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
    write_atomically(folder / _WRITTEN, to_json(list(files)), shared=shared)
    for name, content in files.items():
        write_atomically(folder / name, content, shared=shared)
