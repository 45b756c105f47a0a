"""Line charts and heat maps as SVG. Users' names are drawn as they are, never as mathematics."""

import contextlib
import dataclasses
import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from filmfed.reports.tables import printable

_COLUMNS, _PANELS_A_CHART = 3, 9
_MARKERS = "os^Dv<>PX*"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser has the glyphs that matplotlib's font lacks.
    "svg.hashsalt": "filmfed",
    "font.size": 9,
    "figure.constrained_layout.hspace": 0.08,
    "figure.constrained_layout.wspace": 0.05,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclasses.dataclass(frozen=True)
class Chart:
    name: str
    title: str
    svg: bytes
    note: str = ""
    folded: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lines:
    """How to draw a frame with columns `x` and `y`.

    Optional columns: `low` and `high` for a range, `tag` for a point's text, and `dashed` for a
    dashed line. A point whose x is infinite becomes a dotted level line.

    Attributes:
      panels: Columns whose values make a panel.
      series: Columns whose values make a line.
      log: The axes that are logarithmic, of "xy".
      joined: Whether lines join the points of a series.
      dense: Whether lines have too many points to mark.
      decorate: Draws more on each panel.
    """

    name: str
    title: str
    note: str = ""
    x_label: str
    y_label: str = ""
    panels: Sequence[str]
    series: Sequence[str]
    log: str = ""
    joined: bool = True
    dense: bool = False
    folded: bool = False
    decorate: Callable[[Axes], object] = lambda axes: None

    def charts(self, frame: pd.DataFrame) -> Iterator[Chart]:
        frame = frame.dropna(subset=["x", "y"]) if len(frame) else frame
        if frame.empty:
            return
        panels = list(frame.groupby(labels(frame, self.panels), sort=False))
        for start in range(0, len(panels), _PANELS_A_CHART):
            number = start // _PANELS_A_CHART + 1
            with _style():
                svg = _svg(self._figure(panels[start : start + _PANELS_A_CHART]))
            name, title = self.name, self.title
            if len(panels) > _PANELS_A_CHART:
                name, title = f"{name}_{number}", f"{title}, part {number}"
            yield Chart(name, title, svg, self.note, self.folded or number > 1)

    def _figure(self, panels: list[tuple[str, pd.DataFrame]]) -> Figure:
        whole = pd.concat([points for _, points in panels])
        names = [_wrapped(name, 90) for name in dict.fromkeys(labels(whole, self.series))]
        handles = {
            name: Line2D([], [], color=f"C{index % 10}", marker=_MARKERS[index // 10 % 10], ms=4)
            for index, name in enumerate(names)
        }
        columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
        rows, width = -(-len(panels) // columns), max(7.0, 3.8 * columns)
        across = max(1, int(13 * width) // (max(map(len, names)) + 8))
        legend_lines = -(-sum(1 + name.count("\n") for name in names) // across)
        figure = Figure(figsize=(width, 3.0 * rows + 0.2 * legend_lines), layout="constrained")
        for index, (title, points) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            for name, line in points.groupby(labels(points, self.series), sort=False):
                self._draw(axes, line.sort_values("x", kind="stable"), handles[_wrapped(name, 90)])
            self._finish(axes, _wrapped(title, int(12 * width / columns)), points)
        figure.legend(
            handles.values(), names, loc="outside lower center", ncols=across, frameon=False
        )
        return figure

    def _draw(self, axes: Axes, line: pd.DataFrame, look: Line2D) -> None:
        color = look.get_color()
        for y in line.y[np.isinf(line.x)]:
            axes.axhline(y, color=color, linestyle=":")
        line = line[np.isfinite(line.x)]
        is_dense = self.dense and len(line) > 20
        marker = "" if is_dense else look.get_marker()
        axes.plot(line.x, line.y, color=color, marker=marker, ms=4, ls="-" if self.joined else "")
        if "low" in line and is_dense:
            axes.fill_between(line.x, line.low, line.high, color=color, alpha=0.15, linewidth=0)
        elif "low" in line:
            axes.vlines(line.x, line.low, line.high, color=color, linewidth=1)
        if "dashed" in line:
            axes.plot(line.x, line.dashed, color=color, linestyle="--", linewidth=1)
        for point in line.itertuples() if "tag" in line else ():
            axes.annotate(
                _wrapped(point.tag, 24),
                (point.x, point.y),
                (3, 3),
                textcoords="offset points",
                fontsize=7,
                color=color,
            )

    def _finish(self, axes: Axes, title: str, points: pd.DataFrame) -> None:
        axes.set(title=title, xlabel=self.x_label, ylabel=self.y_label)
        axes.grid(alpha=0.25)
        places = np.unique(points.x[np.isfinite(points.x)])
        for name in self.log:
            axes.set(**{f"{name}scale": "log"})
            axis = getattr(axes, f"{name}axis")
            axis.set_major_formatter(ticker.FuncFormatter(_short))
            axis.set_minor_locator(ticker.NullLocator())
        if "x" in self.log and 0 < len(places) <= 8 and places[0] > 0:
            gaps = np.diff(np.log(places), prepend=-np.inf)
            axes.set_xticks(places[gaps > np.log(places[-1] / places[0]) / 12])
        elif "x" not in self.log and self.dense and (places % 1 == 0).all():
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
        self.decorate(axes)


def labels(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """A name for each row. Not a list, which `groupby` could take for names of columns."""
    names = [
        ", ".join(
            f"S = {value:g}" if column == "shots" else str(value)
            for column, value in zip(columns, row, strict=True)
            if not pd.isna(value) and value != ""
        )
        for row in frame[list(columns)].itertuples(index=False)
    ]
    return np.array(names, dtype=object)


def heat_map(name: str, title: str, cells: pd.DataFrame, note: str) -> Chart:
    """Red above zero and blue below."""
    reach = max(float(np.nanmax(np.abs(cells.to_numpy()))), 1.0)
    with _style():
        size = (4 + 0.9 * cells.shape[1], 0.7 + 0.3 * len(cells))
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot()
        axes.pcolormesh(cells, cmap="RdBu_r", vmin=-reach, vmax=reach, edgecolors="white")
        axes.set_xticks(np.arange(cells.shape[1]) + 0.5, cells.columns)
        axes.set_yticks(np.arange(len(cells)) + 0.5, [_wrapped(row, 48) for row in cells.index])
        axes.invert_yaxis()
        for (row, column), value in np.ndenumerate(cells.to_numpy()):
            if not np.isnan(value):
                color = "white" if abs(value) > 0.6 * reach else "black"
                axes.text(
                    column + 0.5, row + 0.5, f"{value:+.1f}", ha="center", va="center", color=color
                )
        return Chart(name, title, _svg(figure), note)


def _short(value: float, _: object) -> str:
    return ticker.EngFormatter(sep="")(float(f"{value:.4g}")) if value >= 1000 else f"{value:g}"


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width)


@contextlib.contextmanager
def _style() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # A user's own defaults might send names to LaTeX.
        mpl.rcParams.update(_STYLE)
        warnings.simplefilter("ignore", UserWarning)  # Of glyphs, and of layouts that are tight.
        yield


def _svg(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return picture.getvalue()
