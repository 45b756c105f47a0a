"""Our scores beside the published ones."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from filmfed.reports.pooling import contenders, estimate
from filmfed.reports.published import papers, protocols
from filmfed.reports.sections.attacks import ATTACK_SCORES
from filmfed.reports.sections.overview import subject
from filmfed.reports.tables import Table, heading

_MATCHERS = {
    "fl-train": protocols.federated,
    "train": protocols.centralized,
    "attack": protocols.centralized,
    "probe": protocols.probe,
}
_NOTE = "The data set, adaptation and privacy are the same. What still differs is noted."


def parts(settings: pd.DataFrame) -> Iterator[Table]:
    """Yields a table for each paper, with our scores beside the comparable published ones."""
    for name, title, figures, commands in (
        ("few_shot", papers.FEW_SHOT, papers.few_shot(), ("fl-train", "train", "attack")),
        ("self_supervised", papers.SELF_SUPERVISED, papers.self_supervised(), ("probe",)),
    ):
        rows = list(beside(contenders(settings, *commands), figures))
        yield Table(
            f"published_{name}",
            f"“{title}”",
            pd.DataFrame(rows),
            _NOTE,
            ("ours", "published"),
            ("differences",),
        )


def beside(settings: pd.DataFrame, figures: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yields a row for each of a paper's `figures` that is comparable with one of the settings."""
    for row in settings.itertuples():
        for figure, unlike in _MATCHERS[row.command](row, figures):
            if row.command == "attack":
                number = f"attack.online.{ATTACK_SCORES[figure.metric]}"
            else:
                number = f"test.{figure.metric}"
            if number not in row.runs[0].numbers:
                continue
            if not row.runs[0].settings.get("dataset_name"):
                unlike.append("your own data file, matched by its name")
            yield {
                **subject(row, "epsilon", "hypothetical_epsilon"),
                "metric": heading(figure.metric),
                **estimate("ours", row.runs, number),
                "published": figure.value,
                "published_interval": figure.interval,
                "published_epsilon": figure.level,
                "table": figure.table,
                "differences": "; ".join(unlike),
            }
