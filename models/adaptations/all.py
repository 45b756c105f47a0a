"""All: ordinary fine-tuning."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from filmfed.models.adaptation import Adaptation

if TYPE_CHECKING:
    from filmfed.models.weights import Site, Weights


@dataclasses.dataclass(frozen=True)
class All(Adaptation):
    """Trains every weight. The statistics of batch norms stay frozen."""

    name = "all"
    shares_backbone = False

    def initial(self, sites: Mapping[str, Site], frozen: Mapping, seed: int) -> Weights:
        """Returns the pretrained value of every weight that is not a statistic."""
        return {
            name: frozen[name]
            for site in sites.values()
            for name, spec in site.weights.items()
            if spec.role != "statistic"
        }
