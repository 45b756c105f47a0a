"""Scores, loss, clip norm and ε as training goes on."""

import math
from collections.abc import Iterator

import pandas as pd

from filmfed.reports.charts import Chart, Lines
from filmfed.reports.pooling import contenders, half_width
from filmfed.reports.runs import Run

_PANELS = {
    "validation_accuracy": "Validation accuracy (%)",
    "validation_macro_ap": "Validation macro AP (%)",
    "test_accuracy": "Test accuracy (%)",
    "train_loss": "Training loss",
    "clip": "Clip norm",
    "epsilon": "True ε so far (upper bound)",
}
_LINE = ("setting", "adaptation_words", "method_words", "shots", "privacy", "variant_words")
_SETTINGS_A_CHART = 10  # As many as there are colours.
_OPEN_CHARTS = 3


def over_seeds(runs: list[Run], column: str) -> pd.DataFrame:
    """Returns the runs' mean (`y`) of a metric and its `interval`, by round, epoch or step.

    Scores are in percent. For ε, `y` is the highest, so that it stays an upper bound.
    """
    curves = [
        run.metrics.set_index(run.metrics.columns[0])[column].dropna()
        for run in runs
        if column in run.metrics.columns[1:]
    ]
    if not curves:
        return pd.DataFrame(columns=["y", "interval"], dtype=float)
    points = pd.concat(curves) * (100 if column.startswith(("validation", "test")) else 1)
    by_step = points.groupby(level=0)
    if column == "epsilon":
        return by_step.agg(y="max").assign(interval=math.nan)
    return by_step.agg(y="mean").assign(interval=half_width(by_step.std(), by_step.size()))


def parts(settings: pd.DataFrame) -> Iterator[Chart]:
    """Yields the learning curves, with a chart for each command, data set and backbone."""
    units = [next(iter(runs[0].metrics), None) for runs in settings.runs]
    groups = settings.assign(unit=units).groupby(
        ["command_words", "dataset_words", "backbone_words", "unit"]
    )
    chunks = [
        (key, group[start : start + _SETTINGS_A_CHART])
        for key, group in groups
        for start in range(0, len(group), _SETTINGS_A_CHART)
    ]
    for index, ((*subject, unit), chunk) in enumerate(chunks):
        curves = [
            curve.assign(x=curve.index, y_label=title, **{x: getattr(row, x) for x in _LINE})
            for column, title in _PANELS.items()
            for row in chunk.itertuples()
            if len(curve := over_seeds(row.runs, column))
        ]
        yield from Lines(
            name=f"learning_curves_{index + 1}",
            title=f"Learning curves of {chunk.setting.iloc[0]} onward: {', '.join(subject)}",
            x_label=unit.capitalize(),
            panels=[],
            series=[name.removesuffix("_words") for name in _LINE],
            dense=True,
            folded=index >= _OPEN_CHARTS,
        ).charts(pd.concat(curves, ignore_index=True) if curves else pd.DataFrame())


def probe_parts(settings: pd.DataFrame) -> Iterator[Chart]:
    """Yields the charts of private probes' test accuracy against the ε spent so far."""
    curves = [
        over_seeds(row.runs, "test_accuracy").assign(
            x=over_seeds(row.runs, "epsilon").y,
            dataset=row.dataset_words,
            shots=row.shots,
            backbone=row.backbone_words,
            method=row.method_words,
            run=f"run to {row.privacy}",
        )
        for row in contenders(settings, "probe").itertuples()
        if row.privacy != "not private"
    ]
    points = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()
    for split, other, name in (
        ("backbone", "method", "method"),
        ("method", "backbone", "extractor"),
    ):
        if len(points) and (name == "method" or points.backbone.nunique() > 1):
            yield from Lines(
                name=f"probes_by_{name}",
                title=f"Accuracy against ε after each epoch, by {name}",
                x_label="ε so far (upper bound)",
                y_label="Test accuracy (%)",
                panels=["dataset", "shots", split],
                series=[other, "run"],
                dense=True,
            ).charts(points)
