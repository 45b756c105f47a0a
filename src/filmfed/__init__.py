"""Differentially private federated fine-tuning of pretrained image models.

The public surface is the `__all__` of this package and of each of its subpackages.
"""

from filmfed.errors import InputError

__version__ = "1.2.0"
__all__ = ["InputError", "__version__"]
