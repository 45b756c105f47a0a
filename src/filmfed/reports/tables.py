"""A table of the report, and its CSV file, in which whatever users wrote stays text."""

import dataclasses
from typing import Any

import pandas as pd

from filmfed.files import as_text_cell
from filmfed.privacy.guarantee import rounded_up

_HEADINGS = {
    "epsilon": "True ε",
    "delta": "δ",
    "hypothetical_epsilon": "Hypothetical ε (not this model)",
    "published_epsilon": "Paper's stated ε",
    "restated_epsilon_rdp": "ε at δ = 1e-5 (RDP)",
    "restated_epsilon_pld": "ε at δ = 1e-5 (PLD)",
    "lower_bound": "Lower bound on ε",
    "film": "FiLM",
    "lora": "LoRA",
    "film_minus_head": "FiLM − Head",
    "auc": "AUC",
    "dataset": "Data",
    "command": "Training",
    "peak_rss_mb": "Peak memory",
    "backbone_download_bytes": "Backbone download",
    "tpr_at_0.001": "TPR at 0.1% FPR",
    "tpr_at_0.01": "TPR at 1% FPR",
    "tpr_at_0.1": "TPR at 10% FPR",
}
# The one kind of error in the report. It is also the few-shot paper's.
INTERVAL = "Student's 95% confidence interval of the mean over seeds"


def sentences(*texts: str) -> str:
    """Returns those of the texts that are not empty, as one paragraph."""
    return " ".join(filter(None, texts))


def printable(text: object) -> str:
    """Returns the text without control characters and stray bytes, which SVG cannot hold."""
    return "".join(char if char.isprintable() or char == "\n" else "�" for char in str(text))


def encodable(value: Any) -> Any:
    """Returns JSON data with escapes for the stray bytes of file names, which pandas refuses."""
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def heading(column: str) -> str:
    """Returns the heading under which the page shows a column."""
    if column.endswith("_in_the_paper"):
        return f"{heading(column.removesuffix('_in_the_paper'))}, paper"
    words = column.replace("_", " ").capitalize().replace(" ap", " AP").replace(" f1", " F1")
    return _HEADINGS.get(column, words)


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Holds a table of the report.

    In its frame, a column `x_interval` is half the width of an interval around column `x`, and
    `x_words` is that column as the page shows it.

    Attributes:
      name: The stem of its file.
      fractions: Columns that the page shows as percentages.
      remarks: Columns of long text, which the page puts under the rows that it applies to.
      folded: Whether the page hides it until asked.
      file_only: Columns that the page leaves to the file.
      pinned: Columns that stay columns even where all their cells are the same.
    """

    name: str
    title: str
    frame: pd.DataFrame
    note: str = ""
    fractions: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    folded: bool = False
    file_only: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()

    def csv(self) -> str:
        """Returns the text of its CSV file, with ε and δ rounded up and formulas made harmless."""
        cells = {
            column: [_csv_cell(column, value) for value in self.frame[column]]
            for column in self.frame
            if not column.endswith("_words")
        }
        return pd.DataFrame(cells).to_csv(index=False, lineterminator="\n")


def is_bound(column: str) -> bool:
    """Returns whether the column holds an ε or a δ, which must be rounded up."""
    return "epsilon" in column or column == "delta"


def _csv_cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return as_text_cell(printable(value))
    if is_bound(column):
        return rounded_up(float(value))
    return str(int(value)) if float(value).is_integer() else f"{value:.6g}"
