"""Imports the libraries that only some runs need."""

import importlib
from typing import Any

from filmfed.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Returns a module, or says how to install it.

    Args:
      module: Its name, as it is imported.
      extra: The extra of filmfed that installs it.
      purpose: What needs it, as the subject of a sentence.

    Raises:
      InputError: If it is not installed.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the package {(error.name or module).partition('.')[0]}, which is not "
            f"installed. Install it with: pip install 'filmfed[{extra}]'"
        ) from None
