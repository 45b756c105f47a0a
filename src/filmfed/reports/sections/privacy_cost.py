"""Whom privacy costs the most: a private setting beside the most alike one without privacy.

Clipping and noise tend to hurt small groups more than the mean shows (Bagdasaryan, Poursaeed and
Shmatikov, “Differential Privacy Has Disparate Impact on Model Accuracy”, 2019).
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from filmfed.reports.charts import Chart, Lines
from filmfed.reports.pooling import TRAINING, contenders
from filmfed.reports.runs import Run
from filmfed.reports.sections.overview import subject
from filmfed.reports.sections.users import OUTSIDE_EPSILON, class_scores
from filmfed.reports.tables import Table
from filmfed.settings import BUDGET_FLAGS

_SCORES = ("without_privacy", "with_privacy", "drop")
_CLASSES_NAMED = 3


def most_alike_without_privacy(row: Any, settings: pd.DataFrame) -> Any:
    """Returns the setting without privacy that is most like `row` on the same data, or None.

    The same backbone and adaptation count most, then fewer other differences, then the validation
    score. A trial that lost in tuning, and so ran fewer seeds, gives way to one that did not.
    """
    alike = settings[
        (settings.level == math.inf)
        & (settings.command == row.command)
        & (settings.dataset == row.dataset)
        & (settings.metric == row.metric)
        & (settings.shots.fillna(0) == (0 if math.isnan(row.shots) else row.shots))
        & settings.test.notna()
    ]
    return min(
        alike.sort_values("validation", ascending=False, kind="stable").itertuples(),
        key=lambda other: (
            other.backbone != row.backbone,
            other.adaptation != row.adaptation,
            other.choice == "beaten" and other.seeds < row.seeds,
            len(other_differences(row, other)),
        ),
        default=None,
    )


def other_differences(row: Any, other: Any) -> list[str]:
    """Returns the names of the flags in which two settings differ, besides those of privacy."""
    ours, theirs = row.runs[0].acting, other.runs[0].acting
    # A flag that acts in only one of them follows from another that differs, such as ε.
    shared = [name for name in ours if name in theirs and name not in (*BUDGET_FLAGS, "mechanism")]
    return [name for name in shared if ours[name] != theirs[name]]


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    """Yields the tables and charts of what privacy costs each class, and users by their size."""
    trained = contenders(settings, *TRAINING)
    summaries, by_class, by_examples = [], [], []
    for row in trained[trained.level < math.inf].itertuples():
        if (other := most_alike_without_privacy(row, settings)) is None:
            continue
        classes = _drops(class_scores(other.runs), class_scores(row.runs)).rename_axis("class")
        sizes = _drops(_size_scores(other.runs), _size_scores(row.runs))
        classes = classes.sort_values("drop", ascending=False, kind="stable").reset_index()
        if len(classes):
            by_class.append(classes.assign(setting=row.setting))
        if len(sizes):
            by_examples.append(sizes.reset_index().assign(setting=row.setting))
        if len(classes) or len(sizes):
            summaries.append(_summary(row, other, classes, sizes))
    yield Table(
        "privacy_cost",
        "The largest drops in test score",
        pd.DataFrame(summaries),
        "Each private setting is compared with the most alike setting without privacy. Drops are "
        "in percentage points, and are means over seeds. Among many small groups, the largest "
        f"drop is partly chance. {OUTSIDE_EPSILON}",
        ("drop_overall", "drop_of_that_class", "drop_of_those_users"),
        remarks=("other_differences",),
    )
    if by_class:
        yield from _by_class(pd.concat(by_class, ignore_index=True), trained)
    if by_examples:
        yield from _by_examples(pd.concat(by_examples, ignore_index=True), trained)


def _size_scores(runs: Sequence[Run]) -> pd.Series:
    """Users' mean score in each bin of their number of examples, over the users of all the runs."""
    bins = pd.concat(run.users_by_examples for run in runs).dropna()
    sums = bins.assign(total=bins["mean"] * bins.clients).groupby(["least", "most"]).sum()
    return sums.total / sums.clients


def _drops(without_privacy: pd.Series, with_privacy: pd.Series) -> pd.DataFrame:
    """For the groups that both have a score for."""
    pairs = pd.DataFrame({"without_privacy": without_privacy, "with_privacy": with_privacy})
    return pairs.assign(drop=pairs.without_privacy - pairs.with_privacy).dropna()


def _summary(row: Any, other: Any, classes: pd.DataFrame, sizes: pd.DataFrame) -> dict[str, Any]:
    cells = subject(row, "epsilon")
    cells |= {"compared_with": other.setting, "drop_overall": other.test - row.test}
    if len(classes):
        worst = classes.iloc[0]
        cells |= {"class_hit_hardest": worst["class"], "drop_of_that_class": worst["drop"]}
    if len(sizes):
        least, most = sizes["drop"].idxmax()
        cells["users_hit_hardest"] = f"with {_examples(least, most)}"
        cells["drop_of_those_users"] = sizes["drop"].max()
    flags = ", ".join(f"--{name}" for name in other_differences(row, other))
    remark = f"Besides privacy, {other.setting} differs in {flags}."
    cells["other_differences"] = remark if flags else ""
    return cells


def _examples(least: float, most: float) -> str:
    if least == most:
        return "1 example" if most == 1 else f"{most:,.0f} examples"
    return f"{least:,.0f} to {most:,.0f} examples"


def _by_class(drops: pd.DataFrame, settings: pd.DataFrame) -> Iterator[Table | Chart]:
    is_named = drops.groupby("setting").cumcount() < _CLASSES_NAMED
    points = drops.assign(
        x=100 * drops.without_privacy, y=100 * drops["drop"], tag=drops["class"].where(is_named, "")
    )
    yield from Lines(
        name="privacy_cost_by_class",
        title="The cost of privacy to each class",
        note=f"A point for each class. The {_CLASSES_NAMED} that lose most are named. "
        + OUTSIDE_EPSILON,
        x_label="Score without privacy (%)",
        y_label="Drop (points)",
        panels=["dataset", "backbone", "adaptation", "method", "shots"],
        series=["privacy"],
        joined=False,
        decorate=_mark_zero,
    ).charts(points.merge(settings, on="setting"))
    yield Table(
        "privacy_cost_by_class",
        "Each class with and without privacy",
        drops[["setting", "class", *_SCORES]],
        OUTSIDE_EPSILON,
        _SCORES,
        folded=True,
    )


def _by_examples(drops: pd.DataFrame, settings: pd.DataFrame) -> Iterator[Table | Chart]:
    points = drops.assign(x=drops.least, y=100 * drops["drop"])
    yield from Lines(
        name="privacy_cost_by_examples",
        title="The cost of privacy by a user's amount of data",
        note=f"Test users are in bins, each drawn at its lower end. {OUTSIDE_EPSILON}",
        x_label="Examples that the user has",
        y_label="Drop (points)",
        panels=["dataset", "backbone", "adaptation", "method"],
        series=["privacy"],
        log="x",
        decorate=_mark_zero,
    ).charts(points.merge(settings, on="setting"))
    table = drops.rename(columns={"least": "fewest_examples", "most": "most_examples"})
    yield Table(
        "privacy_cost_by_examples",
        "Users by amount of data, with and without privacy",
        table[["setting", "fewest_examples", "most_examples", *_SCORES]],
        OUTSIDE_EPSILON,
        _SCORES,
        folded=True,
    )


def _mark_zero(axes: Axes) -> None:
    axes.axhline(0, color="grey", linewidth=0.7)
