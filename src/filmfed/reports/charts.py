"""Line charts and heat maps as SVG and PDF. Users' names are drawn as they are, never as TeX."""

import contextlib
import dataclasses
import io
import math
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

from filmfed.reports.names import in_words, shots_in_words
from filmfed.reports.tables import INTERVAL, printable, sentences

# Two panels side by side are about as wide as a manuscript's text, and six fit on its page.
_COLUMNS, _PANELS_A_CHART = 2, 6
_PANEL_WIDTH, _PANEL_HEIGHT, _LEAST_WIDTH = 3.4, 2.5, 4.6
_MARKERS = "os^Dv<>PX*"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser has the glyphs that matplotlib's font lacks.
    "svg.hashsalt": "filmfed",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 9,
    "figure.constrained_layout.hspace": 0.08,
    "figure.constrained_layout.wspace": 0.05,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclasses.dataclass(frozen=True)
class Chart:
    """Holds a drawn figure. `name` is the stem of its files, and `inches` is its width.

    The `title` and the `note` are its caption, and are not in the picture.
    """

    name: str
    title: str
    svg: bytes
    pdf: bytes
    inches: float
    note: str = ""
    folded: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lines:
    """Says how to draw a data frame with the columns `x` and `y` as a line chart.

    Optional columns: `interval` for half the width of a 95% interval, `tag` for a point's text,
    `dashed` for a dashed line, and `x_label` and `y_label` where those vary between panels. A point
    whose x is infinite stands at the end of a logarithmic axis, on a dotted level line.

    Attributes:
      panels: Columns whose values make a panel.
      dashes: What a dashed line means, for the caption.
      series: Columns whose values make a line.
      log: The axes that are logarithmic, of "xy".
      joined: Whether lines join the points of a series.
      x_unit: What follows each number on a logarithmic x axis, as B does for bytes.
      dense: Whether lines have too many points to mark.
      decorate: A function that draws more on each panel.
    """

    name: str
    title: str
    note: str = ""
    dashes: str = ""
    x_label: str = ""
    y_label: str = ""
    panels: Sequence[str]
    series: Sequence[str]
    log: str = ""
    joined: bool = True
    x_unit: str = ""
    dense: bool = False
    folded: bool = False
    decorate: Callable[[Axes], object] = lambda axes: None

    def charts(self, frame: pd.DataFrame) -> Iterator[Chart]:
        """Yields the charts of a frame, of up to six panels each, or none if it is empty."""
        frame = frame.dropna(subset=["x", "y"]) if len(frame) else frame
        if frame.empty:
            return
        labelled = {"x_label": self.x_label, "y_label": self.y_label}
        frame = frame.assign(**{name: text for name, text in labelled.items() if text})
        panels = [*self.panels, *labelled]
        groups = [points for _, points in frame.groupby(labels(frame, panels), sort=False)]
        for start in range(0, len(groups), _PANELS_A_CHART):
            number, own = start // _PANELS_A_CHART + 1, groups[start : start + _PANELS_A_CHART]
            whole = pd.concat(own)
            # What all panels have in common belongs to the caption.
            varied = _varied(whole, self.panels)
            common = "".join(labels(whole[:1], [x for x in self.panels if x not in varied]))
            with _style():
                figure = self._figure([("".join(labels(x[:1], varied)), x) for x in own])
                svg, pdf = _saved(figure)
            name, title = self.name, f"{self.title}: {common}" if common else self.title
            if len(groups) > _PANELS_A_CHART:
                name, title = f"{name}_{number}", f"{title}, part {number}"
            note = sentences(self.note, *self._marks(whole))
            yield Chart(
                name, title, svg, pdf, figure.get_figwidth(), note, self.folded or number > 1
            )

    def _marks(self, points: pd.DataFrame) -> Iterator[str]:
        """Explains those marks that these points have."""
        if "interval" in points and points.interval.notna().any():
            yield f"{'Bands' if self.dense else 'Bars'} are {INTERVAL}."
        if np.isinf(points.x).any():
            yield "A dotted line is the score without privacy."
        if "dashed" in points and points.dashed.notna().any():
            yield self.dashes

    def _figure(self, panels: list[tuple[str, pd.DataFrame]]) -> Figure:
        whole = pd.concat([points for _, points in panels])
        columns = min(len(panels), _COLUMNS)
        rows = math.ceil(len(panels) / columns)
        width = max(_LEAST_WIDTH, _PANEL_WIDTH * columns)
        letters = int(13 * width)

        # What all lines have in common is said once, as the legend's title.
        varied = _varied(whole, self.series) or list(self.series)
        common = labels(whole[:1], [name for name in self.series if name not in varied])
        legend_title = _wrapped("".join(common), letters)
        handles = {
            name: Line2D(
                [], [], color=f"C{index % 10}", marker=_MARKERS[(index + index // 10) % 10], ms=4
            )
            for index, name in enumerate(dict.fromkeys(labels(whole, varied)))
        }
        names = [_wrapped(name or "others", min(90, letters - 8)) for name in handles]
        across = max(1, letters // (max(map(len, names)) + 8))
        legend_lines = math.ceil(sum(1 + name.count("\n") for name in names) / across)
        legend_lines += len(legend_title.splitlines())
        height = _PANEL_HEIGHT * rows + 0.3 + 0.2 * legend_lines
        figure = Figure(figsize=(width, height), layout="constrained")
        for index, (title, points) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            for name, line in points.groupby(labels(points, varied), sort=False):
                line = line.sort_values("x", kind="stable")
                self._draw(axes, line, handles[name], _place_of_infinity(points))
            self._finish(axes, _wrapped(title, int(12 * width / columns)), points)
        figure.legend(
            handles.values(),
            names,
            title=legend_title or None,
            loc="outside lower center",
            ncols=across,
            frameon=False,
        )
        return figure

    def _draw(self, axes: Axes, line: pd.DataFrame, look: Line2D, infinity: float) -> None:
        color = look.get_color()
        interval = line.get("interval", math.nan)
        line = line.assign(low=line.y - interval, high=line.y + interval)
        for level in line[np.isinf(line.x)].itertuples():
            axes.axhline(level.y, color=color, linestyle=":", linewidth=1)
            axes.plot(infinity, level.y, color=color, marker=look.get_marker(), ms=4)
            axes.vlines(infinity, level.low, level.high, color=color, linewidth=1)
        line = line[np.isfinite(line.x)]
        marker = "" if self.dense and len(line) > 20 else look.get_marker()
        axes.plot(line.x, line.y, color=color, marker=marker, ms=4, ls="-" if self.joined else "")
        if self.dense and len(line) > 1:
            axes.fill_between(line.x, line.low, line.high, color=color, alpha=0.15, linewidth=0)
        else:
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
        axes.set(title=title, xlabel=points.x_label.iloc[0], ylabel=points.y_label.iloc[0])
        axes.grid(alpha=0.25)
        places = np.unique(points.x[np.isfinite(points.x)])
        for name in self.log:
            axes.set(**{f"{name}scale": "log"})
            axis = getattr(axes, f"{name}axis")
            unit = self.x_unit if name == "x" else ""
            axis.set_major_formatter(lambda value, _, unit=unit: short(value, unit))
            axis.set_minor_locator(ticker.NullLocator())
        if np.isinf(points.x).any():
            ticks = _spaced_out(places[places > 0]) if (places > 0).any() else []
            axes.set_xticks([*ticks, _place_of_infinity(points)], [*map(short, ticks), "∞"])
        elif "x" in self.log and 0 < len(places) <= 8 and places[0] > 0:
            axes.set_xticks(_spaced_out(places))
        elif "x" not in self.log and self.dense and (places % 1 == 0).all():
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
        if points.y_label.iloc[0].endswith("(%)"):  # Few seeds give intervals past 0 and 100.
            low, high = axes.get_ylim()
            axes.set_ylim(max(low, -2), min(high, 102))
        self.decorate(axes)


def _place_of_infinity(points: pd.DataFrame) -> float:
    """Returns a place on a logarithmic x axis that is clear of the last finite point."""
    finite = points.x[np.isfinite(points.x) & (points.x > 0)]
    return finite.max() * max(2.0, (finite.max() / finite.min()) ** 0.3) if len(finite) else 1.0


def _varied(frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if len(set(words(frame, name))) > 1]


def _spaced_out(places: np.ndarray) -> list[float]:
    """Those far enough apart on a logarithmic axis for each to have a label."""
    least_ratio = (places[-1] / places[0]) ** (1 / 7)
    kept = [places[0]]
    for place in places[1:]:
        if place > kept[-1] * least_ratio:
            kept.append(place)
    return kept


def labels(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Returns a name for each row, from these columns in words.

    It is an array, since `groupby` could take a list for the names of columns.
    """
    parts = [words(frame, column) for column in columns] or [[""] * len(frame)]
    return np.array([", ".join(filter(None, row)) for row in zip(*parts, strict=True)], object)


def words(frame: pd.DataFrame, column: str) -> list[str]:
    """Returns each value of a column as the page shows it."""
    if f"{column}_words" in frame:
        return list(frame[f"{column}_words"])
    if column == "shots":
        return ["" if pd.isna(shots) else shots_in_words(shots) for shots in frame.shots]
    return ["" if pd.isna(value) else in_words(column, str(value)) for value in frame[column]]


def heat_map(name: str, title: str, cells: pd.DataFrame, note: str) -> Chart:
    """Returns a chart of the `cells`, red above zero and blue below, whose file is `name`.

    The names of their index and their columns label the axes.
    """
    reach = max(float(np.nanmax(np.abs(cells.to_numpy()))), 1.0)
    with _style():
        size = (2.5 + 0.85 * cells.shape[1], 1.0 + 0.3 * len(cells))
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot()
        axes.pcolormesh(cells, cmap="RdBu_r", vmin=-reach, vmax=reach, edgecolors="white")
        axes.set_xticks(np.arange(cells.shape[1]) + 0.5, cells.columns)
        axes.set_yticks(np.arange(len(cells)) + 0.5, [_wrapped(row, 36) for row in cells.index])
        axes.set(xlabel=cells.columns.name, ylabel=cells.index.name)
        axes.invert_yaxis()
        for (row, column), value in np.ndenumerate(cells.to_numpy()):
            if not np.isnan(value):
                color = "white" if abs(value) > 0.6 * reach else "black"
                axes.text(
                    column + 0.5, row + 0.5, f"{value:+.1f}", ha="center", va="center", color=color
                )
        return Chart(name, title, *_saved(figure), figure.get_figwidth(), note)


def short(value: float, unit: str = "") -> str:
    """Returns a number in a short form, such as 0.25 or 51.3k, or with a unit, 1.26 MB."""
    if unit:
        return ticker.EngFormatter(unit)(float(f"{value:.3g}"))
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


def _saved(figure: Figure) -> tuple[bytes, bytes]:
    """Returns the figure as SVG and as PDF. Neither holds a date, so a report repeats exactly."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    figure.set_layout_engine(None)  # The layout is done, and takes most of the time.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None})
    return svg.getvalue(), pdf.getvalue()
