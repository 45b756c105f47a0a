"""Membership inference: what attacks achieved, beside what (ε, δ) allows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from filmfed.reports.charts import Chart, Lines, labels
from filmfed.reports.pooling import contenders, estimate, half_width
from filmfed.reports.sections.overview import NAME, subject
from filmfed.reports.tables import Table

ATTACK_SCORES = {
    **{f"tpr_at_{rate}": f"tpr_at_fpr.{rate}" for rate in ("0.001", "0.01", "0.1")},
    "auc": "auc",
    "advantage": "advantage",
}
_RATES = np.logspace(-4, 0, 161)


def highest_tpr(fpr: np.ndarray, epsilon: float, delta: float) -> np.ndarray:
    """Returns the highest true positive rate that (ε, δ) allows at each false positive rate."""
    growth = np.exp(min(epsilon, 700.0))
    return np.minimum(1, np.minimum(growth * fpr + delta, 1 - (1 - delta - fpr) / growth))


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    """Yields the table of the attacks' results, and their ROC curves."""
    rows, curves = [], []
    attacked = contenders(settings, "attack")
    for row, model in zip(attacked.itertuples(), labels(attacked, NAME[1:]), strict=True):
        for form in row.runs[0].roc_curves:
            rows.append({**subject(row, "epsilon", "delta"), "attack": form.replace("_", " ")})
            for column, name in ATTACK_SCORES.items():
                rows[-1] |= estimate(column, row.runs, f"attack.{form}.{name}")
            curves.append(
                _roc(row, form).assign(model=model, attack=rows[-1]["attack"], privacy=row.privacy)
            )
    if not rows:
        return
    yield Table(
        "attacks",
        "Attack results",
        pd.DataFrame(rows),
        "ε is that of one shadow model. Members are the positives.",
        tuple(ATTACK_SCORES),
    )
    yield from Lines(
        name="roc",
        title="ROC curves",
        note="The grey diagonal is chance.",
        dashes="A dashed line is the most that (ε, δ) allows.",
        x_label="False positive rate",
        y_label="True positive rate",
        panels=["model", "attack"],
        series=["privacy"],
        log="xy",
        dense=True,
        decorate=_frame_with_chance,
    ).charts(pd.concat(curves, ignore_index=True))


def _roc(row: Any, form: str) -> pd.DataFrame:
    curves = [run.roc_curves[form] for run in row.runs if len(run.roc_curves.get(form, ()))]
    found = pd.DataFrame([np.interp(_RATES, curve.fpr, curve.tpr) for curve in curves])
    bound = highest_tpr(_RATES, row.epsilon, row.delta)  # NaN without privacy, which has no δ.
    interval = half_width(found.std(), len(found))
    return pd.DataFrame({"x": _RATES, "dashed": bound}).assign(y=found.mean(), interval=interval)


def _frame_with_chance(axes: Axes) -> None:
    ends = (_RATES[0], 1.05)
    axes.plot(ends, ends, color="grey", linewidth=0.7)
    axes.set(xlim=ends, ylim=ends)
