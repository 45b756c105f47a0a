"""The interface of adaptations. Does not import TensorFlow."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from filmfed.backend import tf
    from filmfed.models.weights import Site, Weights


class Adaptation(abc.ABC):
    """Chooses the weights that are trained below the head, and may add some.

    Attributes:
      name: Its name in messages and run folders.
      adapts_backbone: False if it trains nothing, so that features can be cached.
      shares_backbone: Whether clients can share a batch, each image with its own values of the
        trained weights. That suits added weights, norms and biases. If False, clients are trained
        one at a time, and so are the examples of DP-SGD.
    """

    name = "own"
    adapts_backbone = True
    shares_backbone = True

    @property
    def adds_weights(self) -> bool:
        """Whether it has an `apply`, for weights that the backbone lacks."""
        return type(self).apply is not Adaptation.apply

    @abc.abstractmethod
    def initial(
        self, sites: Mapping[str, Site], frozen: Mapping[str, np.ndarray], seed: int
    ) -> Weights:
        """Returns the starting values of the weights to train, as float32 arrays.

        Args:
          sites: The backbone's layers, by name.
          frozen: The backbone's weights, by name.
          seed: The run's public seed.

        Returns:
          Weights by name. One that is named like a frozen weight takes its place. One that is
          named `f"{site.name}.{word}"` for a new word is added, and reaches `apply` as `own[word]`.
        """

    def constants(
        self, sites: Mapping[str, Site], frozen: Mapping[str, np.ndarray], seed: int
    ) -> Weights:
        """Returns added weights that are never trained or sent. Its arguments are `initial`'s."""
        return {}

    def apply(
        self, site: Site, x: tf.Tensor, frozen_output: tf.Tensor, own: Mapping[str, tf.Tensor]
    ) -> tf.Tensor:
        """Returns the output of a layer that has added weights. It must treat each image alone.

        Args:
          site: The layer.
          x: Its input, [images, ..., channels].
          frozen_output: Its output without the added weights.
          own: The added weights, each with a leading axis of one value for each image, or of one
            for all of them.
        """
        raise NotImplementedError(f"{type(self).__name__} adds weights, but has no `apply`.")

    def merge(self, site: Site, kernel: np.ndarray, own: Weights) -> np.ndarray | None:
        """Returns a kernel that does by itself what `apply` does, or None if there is none.

        Exports use it in place of the site's frozen `kernel`. Here `own` has no leading axis.
        """
        return None


@dataclasses.dataclass(frozen=True)
class Adapters:
    """An adaptation with the values of the weights that it has added, as a backbone calls it.

    Attributes:
      adaptation: The adaptation whose `apply` is called.
      sites: The backbone's layers, by name.
      weights: The added weights, by site and then by name, each with a leading axis.
    """

    adaptation: Adaptation
    sites: Mapping[str, Site]
    weights: Mapping[str, Mapping[str, Any]]

    def __contains__(self, name: str) -> bool:
        return name in self.weights

    def __call__(self, name: str, x: tf.Tensor, frozen_output: tf.Tensor) -> tf.Tensor:
        """Returns the output of the layer `name`, given its input and its frozen output."""
        if name not in self.weights:
            return frozen_output
        from filmfed.backend import tf

        own = {word: tf.cast(value, x.dtype) for word, value in self.weights[name].items()}
        output = self.adaptation.apply(self.sites[name], x, frozen_output, own)
        return tf.ensure_shape(output, frozen_output.shape)
