"""LoRA (Hu et al., 2022), with its first factor frozen as in FFA-LoRA (Sun et al., 2024)."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from filmfed.keys import generator
from filmfed.models.adaptation import Adaptation

if TYPE_CHECKING:
    from filmfed.backend import tf
    from filmfed.models.weights import Site, Weights


@dataclasses.dataclass(frozen=True)
class LoRA(Adaptation):
    """Each kernel W that the architecture marks with `lora=True` becomes W + γAB.

    A is [..., in, rank], with orthonormal columns drawn from the public seed. B is [rank, out], and
    starts at zero. γ is in proportion to the size of W, so that a step in B changes every layer by
    the same fraction, whatever scale its pretraining left it at.

    Attributes:
      rank: The rank of each adapter, unless its layer has fewer inputs.
      trains_a: Whether A is trained too. While it is frozen, the mean of clients' B is the mean of
        their changes to W, and the noise in one factor does not multiply that in the other.
      scale: γ over the root mean square of the norms of W's filters.
    """

    rank: int = 4
    trains_a: bool = False
    scale: float = 3.0

    name = "lora"

    def initial(self, sites: Mapping[str, Site], frozen: Mapping, seed: int) -> Weights:
        """Returns each marked layer's B, and its A if that is trained."""
        second_factors = {
            f"{site.name}.lora_b": np.zeros(
                (self._rank_at(site), site.kernel_shape[-1]), np.float32
            )
            for site in sites.values()
            if site.lora
        }
        return second_factors | (self._first_factors(sites, seed) if self.trains_a else {})

    def constants(self, sites: Mapping[str, Site], frozen: Mapping, seed: int) -> Weights:
        """Returns each marked layer's γ, and its A if that is frozen."""
        scales = {
            f"{site.name}.lora_scale": np.array(self.scale * _filter_norm(site.kernel(frozen)))
            for site in sites.values()
            if site.lora
        }
        return scales | ({} if self.trains_a else self._first_factors(sites, seed))

    def apply(
        self, site: Site, x: tf.Tensor, frozen_output: tf.Tensor, own: Mapping[str, tf.Tensor]
    ) -> tf.Tensor:
        """Returns the frozen output plus γxAB."""
        from filmfed.models.ops.layers import convolve_narrow, project  # It loads TensorFlow.

        if site.kind == "conv":
            narrow = convolve_narrow(x, own["lora_a"], site.stride)
        else:
            narrow = project(x, own["lora_a"])
        return frozen_output + project(narrow * own["lora_scale"], own["lora_b"])

    def merge(self, site: Site, kernel: np.ndarray, own: Weights) -> np.ndarray:
        """Returns W + γAB."""
        return kernel + own["lora_scale"] * own["lora_a"] @ own["lora_b"]

    def _rank_at(self, site: Site) -> int:
        return min(self.rank, math.prod(site.kernel_shape[:-1]))

    def _first_factors(self, sites: Mapping[str, Site], seed: int) -> Weights:
        factors = {}
        for site in sites.values():
            if site.lora:
                inputs, rank = site.kernel_shape[:-1], self._rank_at(site)
                drawn = generator(seed, f"lora {site.name}").normal(size=(math.prod(inputs), rank))
                columns, triangle = np.linalg.qr(drawn)
                columns *= np.sign(np.diag(triangle))  # Libraries differ in their signs.
                factors[f"{site.name}.lora_a"] = columns.reshape(*inputs, rank).astype(np.float32)
        return factors


def _filter_norm(kernel: np.ndarray) -> float:
    return float(np.linalg.norm(kernel)) / math.sqrt(kernel.shape[-1])
