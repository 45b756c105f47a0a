"""What a report holds, which the page and the LaTeX document both show."""

import dataclasses
from collections.abc import Mapping, Sequence

from filmfed.reports.charts import Chart
from filmfed.reports.layout import Names
from filmfed.reports.sections.answer import Answer
from filmfed.reports.tables import Table

Part = Table | Chart


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """Holds a report.

    Attributes:
      summary: How many runs it has, and what it leaves out.
      answers: The best or the only setting at each ε.
      curves: The charts of accuracy against ε.
      is_ranked: Whether there are validation scores. Without any, the curves come first.
      terms: The terms that it uses, each with the rest of a sentence that explains it.
      sections: The other tables and charts, under their titles.
      names: What its tables call each setting.
    """

    summary: str
    answers: Sequence[Answer]
    curves: Sequence[Chart]
    is_ranked: bool
    terms: Mapping[str, str]
    sections: Mapping[str, Sequence[Part]]
    names: Names

    @property
    def parts(self) -> list[Part]:
        """Every table and chart, in order."""
        return [*self.curves, *(part for parts in self.sections.values() for part in parts)]


def stem_of(part: Part) -> str:
    """Returns the path of a table's or a chart's files in the report, without their suffix."""
    return f"{'tables' if isinstance(part, Table) else 'figures'}/{part.name}"
