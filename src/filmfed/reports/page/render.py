"""Fills the templates, which escape everything that they are given."""

import base64
import functools
from collections.abc import Mapping, Sequence

import jinja2
import pandas as pd

from filmfed.reports.charts import Chart
from filmfed.reports.page.layout import Names, lay_out
from filmfed.reports.sections.answer import Answer
from filmfed.reports.tables import Table, printable

Part = Table | Chart


def file_of(part: Part) -> str:
    """Returns the path of a table's or a chart's file within the report's folder."""
    return f"tables/{part.name}.csv" if isinstance(part, Table) else f"figures/{part.name}.svg"


def render(
    settings: pd.DataFrame,
    summary: str,
    answers: Sequence[Answer],
    curve: Sequence[Chart],
    sections: Mapping[str, Sequence[Part]],
) -> str:
    """Returns the page's HTML, with its figures inside it.

    It opens with the `summary`, the `answers` and their `curve`. The `sections` follow under their
    titles, and name their rows from the pooled `settings`.
    """
    names = Names(settings)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("filmfed.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    environment.filters |= {
        "file": file_of,
        "base64": lambda content: base64.b64encode(content).decode(),
        "layout": functools.partial(lay_out, names=names),
        "anchor": lambda title: title.lower().replace(" ", "-"),
    }
    return environment.get_template("page.html").render(
        summary=summary, common=names.common, answers=answers, curve=curve, sections=sections
    )
