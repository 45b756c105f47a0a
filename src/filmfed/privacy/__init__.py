"""Mechanisms, their accounting, the privacy statement and audit statistics."""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, as SciPy is slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
