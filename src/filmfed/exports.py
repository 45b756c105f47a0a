"""Lazy package exports, so that importing a settings class does not import TensorFlow."""

import importlib
from collections.abc import Callable
from typing import Any


def lazy(package: str, **names_by_module: list[str]) -> Callable[[str], Any]:
    """Returns a module `__getattr__` that imports each name from its submodule on first use."""

    def load(name: str) -> Any:
        for module, names in names_by_module.items():
            if name in names:
                return getattr(importlib.import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
