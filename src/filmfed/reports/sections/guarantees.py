"""What each private setting guarantees, and what audits found."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from filmfed.console import progress_bar
from filmfed.privacy.guarantee import statement
from filmfed.reports.pooling import weakest
from filmfed.reports.restated import restate
from filmfed.reports.runs import Run
from filmfed.reports.sections.overview import PRIVACY, subject
from filmfed.reports.tables import Table


def parts(settings: pd.DataFrame) -> Iterator[Table]:
    """Yields the tables of the private settings' ε, their privacy statements, and any audits."""
    private = settings[settings.delta.notna()]
    rows, statements = [], []
    with progress_bar("Restating ε", len(private), "setting", delay=2) as bar:
        for row in private.itertuples():
            guarantees = [run.guarantee for run in row.runs]
            restated = [restate(run.guarantee) for run in row.runs]
            remarks = dict.fromkeys(each.why_blank for each in restated if each.why_blank)
            rows.append(
                {
                    **subject(row, *PRIVACY),
                    "unit": guarantees[0].unit,
                    "accountant": guarantees[0].accountant.upper(),
                    "restated_epsilon_rdp": np.max([each.rdp for each in restated]),
                    "restated_epsilon_pld": np.max([each.pld for each in restated]),
                    "why_blank": " ".join(remarks),
                    "warning": warning(row.runs),
                    "mechanism": row.runs[0].mechanism,
                }
            )
            text = statement(weakest(row.runs).guarantee).replace("\n  ", " ")
            statements.append({"setting": row.setting, "statement": text})
            bar.update()
    yield Table(
        "guarantees",
        "ε as stated, and at δ = 1e-5",
        pd.DataFrame(rows),
        "Each ε is the largest among a setting's runs, and covers one run: runs on the same data "
        "add up, to the total that the budget command gives.",
        remarks=("warning", "why_blank"),
    )
    yield Table(
        "statements",
        "Privacy statements in full",
        pd.DataFrame(statements),
        remarks=("statement",),
        folded=True,
    )
    yield _audits(settings)


def warning(runs: list[Run]) -> str:
    """Returns why the ε of these runs may not hold, or "" if there is no reason."""
    warnings = []
    if any(run.guarantee and run.guarantee.noise_seeded for run in runs):
        warnings.append("Void against whoever knows --noise_seed.")
    if any(run.corrections for run in runs):
        warnings.append("May not hold: see Corrections.")
    return " ".join(warnings)


def corrections(runs: list[Run]) -> Table:
    """Returns the table of the runs whose guarantee has a correction."""
    rows = [
        {"folder": run.name, "correction": " ".join(run.corrections)}
        for run in runs
        if run.corrections
    ]
    note = "filmfed's CHANGELOG.md says what to do about each."
    return Table("corrections", "Runs that an earlier release began", pd.DataFrame(rows), note)


def _audits(settings: pd.DataFrame) -> Table:
    rows = [
        {
            "setting": row.setting,
            "folder": run.name,
            "verdict": run.audit.verdict,
            "epsilon": run.audit.stated_epsilon,
            "delta": run.audit.delta,
            "lower_bound": math.floor(100 * run.audit.epsilon_lower_bound) / 100,
            "most_showable": run.audit.most_showable,
            "canaries": run.audit.canaries,
            "guesses": run.audit.guesses,
            "correct": run.audit.correct,
        }
        for row in settings.itertuples()
        for run in row.runs
        if run.audit
    ]
    note = "Each bound holds at 95% confidence. An audit can refute a guarantee, but not prove one."
    return Table("audits", "Audits", pd.DataFrame(rows), note)
