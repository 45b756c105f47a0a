"""A run's result, with its metrics by round as a table."""

import functools
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filmfed.runs.stored import METRICS

if TYPE_CHECKING:
    import pandas as pd


class Result(dict[str, Any]):
    """The contents of `result.json`, as a dict that also has the run's `history`.

    Args:
      contents: Of `result.json`.
      folder: Where that file is.
      runs: Of a sweep, each run's folder, with the settings that tell it from the others.
    """

    def __init__(
        self,
        contents: Mapping[str, Any],
        folder: Path,
        runs: Sequence[tuple[Path, Mapping[str, Any]]] = (),
    ) -> None:
        super().__init__(contents)
        self.folder = folder
        self._tables = [
            ((path / METRICS).read_bytes(), settings)
            for path, settings in runs or [(folder, {})]
            if (path / METRICS).exists()
        ]

    @functools.cached_property
    def history(self) -> "pd.DataFrame":
        """`metrics.csv`, with a row for each round. A sweep's rows have their runs' settings."""
        import pandas as pd

        tables = [
            pd.read_csv(io.BytesIO(text)).assign(**settings) for text, settings in self._tables
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
