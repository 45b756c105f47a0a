"""FiLM (Perez et al., 2018), as the scales and offsets of a backbone's own norms."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from filmfed.models.adaptation import Adaptation

if TYPE_CHECKING:
    from filmfed.models.weights import Site, Weights


@dataclasses.dataclass(frozen=True)
class FiLM(Adaptation):
    """Trains the norms that the architecture marks with `film=True`."""

    name = "film"

    def initial(self, sites: Mapping[str, Site], frozen: Mapping, seed: int) -> Weights:
        """Returns the pretrained scales and offsets of the marked norms."""
        return {
            name: frozen[name]
            for site in sites.values()
            for name, spec in site.weights.items()
            if spec.role == "film"
        }
