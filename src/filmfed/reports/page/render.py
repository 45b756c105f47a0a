"""Fills the templates, which escape everything that they are given."""

import base64
import functools

import jinja2

from filmfed.reports.charts import Chart
from filmfed.reports.contents import Contents, stem_of
from filmfed.reports.layout import lay_out
from filmfed.reports.tables import printable


def render(contents: Contents) -> str:
    """Returns the page's HTML, with its figures inside it."""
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
        "stem": stem_of,
        "base64": lambda content: base64.b64encode(content).decode(),
        "layout": functools.partial(lay_out, names=contents.names),
        "anchor": lambda title: title.lower().replace(" ", "-"),
    }
    return environment.get_template("page.html").render(vars(contents))
