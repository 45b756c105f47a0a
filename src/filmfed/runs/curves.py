"""The learning curve that every run leaves in its folder."""

import io
from pathlib import Path
from typing import Any

from filmfed.files import write_atomically

_PANELS = {
    "validation_accuracy": "Validation accuracy",
    "validation_macro_ap": "Validation macro AP",
    "test_accuracy": "Test accuracy",
    "train_loss": "Training loss (outside ε)",
    "clip": "Clip norm",
    "epsilon": "ε so far (upper bound)",
}


def plot_learning_curve(path: Path, rows: list[dict[str, Any]], unit: str) -> None:
    """Writes a PNG with a panel for each metric of the rows, against their column `unit`."""
    from matplotlib.figure import Figure

    series = {
        title: points
        for column, title in _PANELS.items()
        if (points := [(row[unit], row[column]) for row in rows if row.get(column) is not None])
    }
    if not series:
        return
    figure = Figure(figsize=(3.2 * len(series), 2.8), layout="constrained")
    panels = figure.subplots(1, len(series), squeeze=False)[0]
    for axes, (title, points) in zip(panels, series.items(), strict=True):
        axes.plot(*zip(*points, strict=True), marker="." if len(points) < 30 else None)
        axes.set(title=title, xlabel=unit.capitalize())
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())
