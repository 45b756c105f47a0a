from .config import ReportConfig
from .report import write_report

__all__ = ["ReportConfig", "write_report"]
