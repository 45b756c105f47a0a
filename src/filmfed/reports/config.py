"""The settings of `report`."""

import dataclasses

from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    """Report"""

    runs: tuple[str, ...] = setting(
        ("runs",), "A run folder, or a folder to search for them. Repeat it for more."
    )
    output_dir: str = setting("report", "Where the page, the LaTeX, the tables and the figures go.")
    owner_only: bool = setting(
        False,
        "Also show what ε does not cover of private runs, such as losses, exact scores of held-out "
        "users, attacks and paths. Only you can read such a report. Do not pass it on.",
    )
