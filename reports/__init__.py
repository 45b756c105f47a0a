"""Tables and figures, made from run folders alone."""

from typing import TYPE_CHECKING

from filmfed.exports import lazy

if TYPE_CHECKING:
    from filmfed.reports.config import ReportConfig
    from filmfed.reports.report import write_report

__all__ = ["ReportConfig", "write_report"]

__getattr__ = lazy(__name__, config=["ReportConfig"], report=["write_report"])
