"""Writes tables as floats that need only booktabs, and a document that shows how to use them."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from filmfed.reports.charts import Chart
from filmfed.reports.contents import Contents, Part, stem_of
from filmfed.reports.latex.escaping import escaped
from filmfed.reports.layout import Column, Layout, Names, lay_out
from filmfed.reports.tables import Table, sentences

# The characters that fit in a line of 6.5 inches at each size, and the lines that fit in a float.
_SIZES = {r"\small": 100, r"\footnotesize": 112, r"\scriptsize": 122}
_LINES = 40
_FLOATS_AT_ONCE = 8  # LaTeX stops if too many wait for their place.
_GAP = 2  # Characters between two columns.
_NARROWEST_PARAGRAPH = 20
_TEXT_INCHES = 6.5
_PREAMBLE = r"""\documentclass{article}
\usepackage[letterpaper,margin=1in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""


def document(contents: Contents) -> str:
    """Returns a document with every table and figure. It compiles in the report's folder."""
    terms = [rf"\textbf{{{escaped(term)}}} {escaped(x)}" for term, x in contents.terms.items()]
    lines = [_PREAMBLE, r"\section*{filmfed report}", escaped(contents.summary), "", *terms, ""]
    # What the page folds away is long, and comes last.
    for number, part in enumerate(sorted(contents.parts, key=lambda part: part.folded), 1):
        lines.append(_included(part))
        if number % _FLOATS_AT_ONCE == 0:
            lines.append(r"\clearpage")
    return "\n".join([*lines, r"\end{document}", ""])


def _included(part: Part) -> str:
    if not isinstance(part, Chart):
        return rf"\input{{{stem_of(part)}}}"
    share = min(1.0, part.inches / _TEXT_INCHES)
    size = rf"width={share:.2f}\linewidth,height=0.85\textheight,keepaspectratio"
    return "\n".join(
        [
            r"\begin{figure}[!htbp]",
            r"\centering",
            rf"\includegraphics[{size}]{{{stem_of(part)}.pdf}}",
            rf"\caption{{{escaped(sentences(f'{part.title}.', part.note))}}}",
            rf"\label{{fig:{part.name}}}",
            r"\end{figure}",
        ]
    )


def table(table: Table, names: Names) -> str:
    """Returns a table as the page shows it, in a float, or in several if it is longer than a page.

    What all rows share is in the caption, and their remarks are numbered notes.
    """
    layout = lay_out(table, names)
    columns, facts, remarks = layout.columns, layout.facts, layout.remarks
    if not columns:  # It has one row, which is then written downward.
        columns = [
            Column("Quantity", list(facts), "word"),
            Column("Value", [*facts.values()], "prose"),
        ]
        facts, remarks = {}, [[] for _ in facts]
    size, widths = _widths(columns)
    caption = _caption(table, layout, names.common | facts)
    floats: list[str] = []
    for rows in _pages(columns, widths, remarks):
        label = rf"\caption{{{escaped(caption)}}}" + f"\n\\label{{tab:{table.name}}}"
        if floats:
            label = rf"\caption{{{escaped(table.title)}, continued.}}"
        notes = list(dict.fromkeys(text for row in rows for text in remarks[row]))
        lines = [r"\begin{table}[!htbp]", label, r"\smallskip\centering" + size]
        lines += _tabular(
            columns, widths, _SIZES[size], {row: _marks(remarks[row], notes) for row in rows}
        )
        lines += _notes(notes, [] if floats else layout.common_remarks)
        floats.append("\n".join([*lines, r"\end{table}", ""]))
    return "% This needs \\usepackage{booktabs}.\n" + "\n".join(floats)


def _caption(table: Table, layout: Layout, facts: Mapping[str, str]) -> str:
    shared = "; ".join(f"{name}: {value}" for name, value in facts.items())
    more = f"The CSV file has {layout.rows_left_out} more rows." if layout.rows_left_out else ""
    return sentences(f"{table.title}.", shared and f"{shared}.", layout.note, more)


def _natural_width(column: Column) -> int:
    return max(map(len, [*column.cells, *column.heading.split()]), default=0)


def _widths(columns: Sequence[Column]) -> tuple[str, list[int]]:
    """Returns the largest size at which the table fits, and each column's width in characters."""
    natural = list(map(_natural_width, columns))
    wraps = [column.kind in ("name", "prose") for column in columns]
    least = [
        min(x, _NARROWEST_PARAGRAPH) if may else x for x, may in zip(natural, wraps, strict=True)
    ]
    needed = sum(least) + _GAP * len(columns)
    size = next((size for size, room in _SIZES.items() if needed <= room), list(_SIZES)[-1])
    wanted = sum(natural) - sum(least)
    share = min(1.0, max(0, _SIZES[size] - needed) / wanted) if wanted else 0.0
    return size, [low + int(share * (high - low)) for low, high in zip(least, natural, strict=True)]


def _pages(
    columns: Sequence[Column], widths: Sequence[int], remarks: Sequence[Sequence[str]]
) -> Iterator[list[int]]:
    """Yields the numbers of the rows of each float."""
    rows: list[int] = []
    noted: set[str] = set()
    lines = 0
    for row, own in enumerate(remarks):
        height = max(len(x.cells[row]) / width for x, width in zip(columns, widths, strict=True))
        if rows and lines + height + _lines_of(set(own) - noted) > _LINES:
            yield rows
            rows, lines, noted = [], 0, set()
        lines += max(1, math.ceil(height)) + _lines_of(set(own) - noted)
        rows.append(row)
        noted |= set(own)
    yield rows


def _lines_of(notes: set[str]) -> int:
    return sum(math.ceil(len(text) / max(_SIZES.values())) for text in notes)


def _marks(own: Sequence[str], notes: list[str]) -> str:
    numbers = ",".join(str(notes.index(text) + 1) for text in own)
    return numbers and rf"\,$^{{({numbers})}}$"


def _tabular(
    columns: Sequence[Column], widths: Sequence[int], room: int, marks: Mapping[int, str]
) -> Iterator[str]:
    """`marks` has the rows to write, each with the marks of its notes."""
    kinds, headings, starts = [], [], []
    for column, width in zip(columns, widths, strict=True):
        side = "r" if column.kind == "number" else "l"
        wraps = width < _natural_width(column)
        kinds.append(rf"p{{{width / room:.2f}\linewidth}}" if wraps else side)
        starts.append(r"\raggedright " if wraps else "")
        lines = r"\\".join(map(escaped, textwrap.wrap(column.heading, width)))
        headings.append(
            rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}"
            if r"\\" in lines
            else lines
        )
    yield r"\setlength{\tabcolsep}{4pt}"
    yield rf"\begin{{tabular}}{{@{{}}{''.join(kinds)}@{{}}}}"
    yield from (r"\toprule", " & ".join(headings) + r" \\", r"\midrule")
    # \raggedright takes over \\ in its own cell.
    end = r" \tabularnewline" if starts[-1] else r" \\"
    for row, mark in marks.items():
        cells = [start + escaped(x.cells[row]) for start, x in zip(starts, columns, strict=True)]
        yield " & ".join([cells[0] + mark, *cells[1:]]) + end
    yield from (r"\bottomrule", r"\end{tabular}")


def _notes(numbered: Sequence[str], common: Sequence[str]) -> Iterator[str]:
    if numbered or common:
        yield r"\par\smallskip\raggedright\footnotesize"
    yield from (rf"{escaped(text)}\par" for text in common)
    yield from (rf"$^{{({at})}}$\,{escaped(text)}\par" for at, text in enumerate(numbered, 1))
