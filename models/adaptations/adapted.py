"""An adaptation on one backbone: which weights it replaces, and which it adds."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from filmfed.errors import InputError
from filmfed.models.adaptation import Adaptation, Adapters
from filmfed.models.weights import Site, Weights


@dataclasses.dataclass(frozen=True, eq=False)
class AdaptedWeights:
    """The weights that an adaptation trains and adds on one backbone.

    Attributes:
      adaptation: The adaptation that chose these weights.
      sites: The backbone's layers, by name.
      initial: The starting values of what is trained.
      constants: What is added and never trained.
    """

    adaptation: Adaptation
    sites: Mapping[str, Site]
    initial: Weights
    constants: Weights

    @classmethod
    def of(
        cls,
        adaptation: Adaptation,
        sites: Mapping[str, Site],
        frozen: Mapping[str, np.ndarray],
        seed: int = 0,
    ) -> Self:
        """Returns what the adaptation chooses, and refuses a weight that fits no site."""
        initial = _as_float32(adaptation.initial(sites, frozen, seed))
        constants = _as_float32(adaptation.constants(sites, frozen, seed))
        for name, value in (initial | constants).items():
            site = sites.get(name.rpartition(".")[0])
            if site and name in site.weights:
                if name in constants or value.shape != site.weights[name].shape:
                    raise InputError(
                        f"The adaptation's {name} takes the place of a frozen weight, so it must "
                        f"be trained, and have the shape {site.weights[name].shape}."
                    )
            elif not site or site.kind == "other":
                raise InputError(
                    f"The adaptation's {name} belongs to no layer. Name a weight like a frozen "
                    "one, or as SITE.WORD for a dense layer, a convolution or a norm."
                )
        return cls(adaptation, sites, initial, constants)

    def is_added(self, name: str) -> bool:
        """Returns whether the backbone has no weight of this name."""
        return name not in self.sites[name.rpartition(".")[0]].weights

    def split(self, trained: Mapping[str, Any]) -> tuple[dict[str, Any], Adapters]:
        """Returns trained weights as the `adapted` and `adapters` of `Extractor.features`.

        Each value may have a leading axis of images. Other weights, such as the head's, are
        ignored.
        """
        replaced: dict[str, Any] = {}
        added: dict[str, dict[str, Any]] = {}
        for name, start in (self.initial | self.constants).items():
            value = trained.get(name, start)
            if self.is_added(name):
                site, _, word = name.rpartition(".")
                has_axis = len(value.shape) > start.ndim
                added.setdefault(site, {})[word] = value if has_axis else value[None]
            elif name in trained:
                replaced[name] = value
        return replaced, Adapters(self.adaptation, self.sites, added)


def _as_float32(weights: Mapping[str, Any]) -> Weights:
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}
