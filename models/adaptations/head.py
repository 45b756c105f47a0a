"""Head: the backbone stays as it is."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from filmfed.models.adaptation import Adaptation

if TYPE_CHECKING:
    from filmfed.models.weights import Site, Weights


@dataclasses.dataclass(frozen=True)
class Head(Adaptation):
    """Trains nothing below the head, so the backbone need see each image only once."""

    name = "head"
    adapts_backbone = False

    def initial(self, sites: Mapping[str, Site], frozen: Mapping, seed: int) -> Weights:
        """Returns no weights, since nothing is trained."""
        return {}
