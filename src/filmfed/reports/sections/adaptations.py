"""The few-shot paper's main table: Head, FiLM and All side by side, at each ε."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from filmfed.models.catalog import ADAPTATIONS
from filmfed.reports.names import in_words
from filmfed.reports.pooling import contenders, privacy_label
from filmfed.reports.published import papers
from filmfed.reports.sections.comparison import beside
from filmfed.reports.sections.guarantees import warning
from filmfed.reports.sections.overview import PRIVACY
from filmfed.reports.tables import Table, heading, sentences

_NAMED = ["command", "dataset", "backbone", "method"]
_ROW = [*_NAMED, "metric", "shots", "level", "delta"]


def parts(settings: pd.DataFrame) -> Iterator[Table]:
    """Yields the table of test scores with a column for each adaptation, if there are several."""
    trained = contenders(settings, "fl-train", "train").dropna(subset="test")
    trained = trained[trained.adaptation.isin(ADAPTATIONS)]
    if trained.empty:
        return
    trained = trained[trained.groupby(_NAMED[:3]).adaptation.transform("nunique") > 1]
    if trained.empty:
        return
    published = list(beside(trained, papers.few_shot()))
    unlike = [match["differences"].replace("_", " ").split("; ") for match in published]
    # What differs from the paper in every cell is said once.
    common = [x for each in unlike[:1] for x in each if all(x in other for other in unlike)]
    for match, each in zip(published, unlike, strict=True):
        match["differences"] = _differences([x for x in each if x not in common])
    frame = pd.DataFrame(
        _row(rivals, published) for _, rivals in trained.groupby(_ROW, dropna=False)
    )
    scores = [f"{name}{whose}" for whose in ("", "_in_the_paper") for name in ADAPTATIONS]
    scores = [column for column in scores if column in frame]
    names = [column for name in _NAMED for column in (name, f"{name}_words")]
    columns = [*names, "metric", "shots", *PRIVACY, "seeds"]
    columns += [column for name in scores for column in (name, f"{name}_interval")]
    chosen = "Each cell has the variant that is best on validation data."
    source = sentences(f"The paper is “{papers.FEW_SHOT}”.", _differences(common))
    yield Table(
        "adaptations",
        "Test score of each adaptation",
        frame[[*columns, "warning", "differences"]],
        sentences(
            chosen if (trained.choice == "best").any() else "",
            source if scores[-1].endswith("_in_the_paper") else "",
        ),
        tuple(scores),
        remarks=("warning", "differences"),
        pinned=(*scores, "epsilon"),
    )


def _row(rivals: pd.DataFrame, published: list[dict[str, Any]]) -> dict[str, Any]:
    first = rivals.iloc[0]
    cells = dict(first[[*_NAMED, *(f"{name}_words" for name in _NAMED), "metric", "shots"]])
    fewest, most = rivals.seeds.min(), rivals.seeds.max()
    cells["seeds"] = str(most) if fewest == most else f"{fewest} to {most}"
    cells |= {name: rivals[name].max() for name in PRIVACY} | {"epsilon": first.level}
    unlike: dict[str, list[str]] = {}
    for row in rivals.itertuples():
        cells |= {row.adaptation: row.test, f"{row.adaptation}_interval": row.test_interval}
        for match in published:
            if (match["setting"], match["metric"]) == (row.setting, heading(row.metric)):
                cells[f"{row.adaptation}_in_the_paper"] = match["published"]
                cells[f"{row.adaptation}_in_the_paper_interval"] = match["published_interval"]
                unlike.setdefault(_remark(match), []).append(in_words("adaptation", row.adaptation))
    cells["warning"] = warning([run for runs in rivals.runs for run in runs])
    remarks = [
        text if len(unlike) == 1 else f"{', '.join(who)}: {text}" for text, who in unlike.items()
    ]
    return cells | {"differences": sentences(*remarks)}


def _remark(match: dict[str, Any]) -> str:
    source = f"The paper's Table {match['table']}, {privacy_label(match['published_epsilon'])}."
    return sentences(source, match["differences"])


def _differences(texts: list[str]) -> str:
    return f"What differs: {'; '.join(texts)}." if any(texts) else ""
