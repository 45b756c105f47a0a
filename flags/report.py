"""`report`."""

from filmfed import reports
from filmfed.flags.command import Command

COMMAND = Command(
    reports.ReportConfig, lambda config: print(reports.write_report(config)), positional="runs"
)
