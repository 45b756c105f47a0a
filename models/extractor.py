"""The interface of whatever turns images into features."""

import abc
import functools
from collections.abc import Callable, Mapping

import numpy as np

from filmfed.backend import tf
from filmfed.models.adaptation import Adapters
from filmfed.models.weights import Site, Weights


class Extractor(abc.ABC):
    """What a classifier needs of the network below its head.

    A frozen network sets the two sizes, and has a `fingerprint` and `features`. One that can be
    adapted also has `sites` and `frozen`.

    Attributes:
      model_type: Its name in run folders and reports.
      chooses_weights: Whether its sites hold just what is to be trained, so that it takes no
        adaptation.
      image_size: The side of its square input.
      feature_shape: The shape of one image's features.
    """

    model_type = "own"
    chooses_weights = False
    image_size: int
    feature_shape: tuple[int, ...]

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A string that changes whenever the features would. It names their cache."""

    @property
    def weights_fingerprint(self) -> str | None:
        """A digest of the frozen weights' values, or None if they cannot be read."""
        return None

    @property
    def sites(self) -> Mapping[str, Site]:
        """The layers that an adaptation can choose from, by name."""
        return {}

    @property
    def frozen(self) -> Mapping[str, np.ndarray]:
        """The values of the sites' weights, by name."""
        return {}

    @abc.abstractmethod
    def features(
        self,
        images: tf.Tensor,
        adapted: Mapping[str, tf.Tensor],
        adapters: Adapters | None = None,
    ) -> tf.Tensor:
        """Returns float32 [images, *feature_shape].

        It must treat each image alone, and keep no state.

        Args:
          images: [images, image_size, image_size, 3], with pixels from 0 to 255.
          adapted: Values in place of frozen weights. Each may have a leading axis of images.
          adapters: Gives the outputs of the sites that have added weights.
        """

    def for_export(self, adapted: Weights, adapters: Adapters) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns `features` as a function of images alone, in operations that any runtime has."""
        return functools.partial(self.features, adapted=adapted, adapters=adapters)

    def replica(self) -> "Extractor":
        """Returns the same extractor, with its weights on the current device."""
        return self

    def trackables(self) -> list[object]:
        """Returns the variables and modules that `features` reads, which a SavedModel must hold."""
        return []
