"""`export`."""

from filmfed import models
from filmfed.flags.command import Command

COMMAND = Command(models.ExportConfig, lambda config: print(models.export(config)))
