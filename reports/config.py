"""The settings of `report`."""

import dataclasses

from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    """Report"""

    runs: tuple[str, ...] = setting(
        ("runs",), "A run folder, or a folder to search for them. Repeat it for more."
    )
    output_dir: str = setting("report", "Where the page, its tables and its figures go.")
