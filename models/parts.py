"""The parts of a model that a user may bring. Does not import TensorFlow."""

import dataclasses
from collections.abc import Callable
from typing import Any

from filmfed.errors import InputError
from filmfed.models.adaptation import Adaptation


@dataclasses.dataclass(frozen=True)
class ModelParts:
    """A user's own objects, each of which takes the place of what the settings choose.

    A Keras model is traced here, so later changes to it do not count, and it is never changed.

    Attributes:
      model: A Keras model from images, with pixels from 0 to 255, to logits. Its trainable
        variables are trained, in a copy.
      backbone: A Keras model from such images to features, or an `Extractor`. It gets a head.
      adaptation: An `Adaptation`.
      loss: `loss(labels, logits)`, which returns one number an example.
    """

    model: Any = None
    backbone: Any = None
    adaptation: Adaptation | None = None
    loss: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.model is not None and self.backbone is not None:
            raise InputError("Give `model`, which is a whole classifier, or `backbone`, not both.")
        if self.adaptation is not None and not isinstance(self.adaptation, Adaptation):
            raise InputError(
                "`adaptation` must be an instance of a subclass of filmfed.models.Adaptation, not "
                f"{self.adaptation!r}. A name such as 'film' belongs in the config."
            )
        if self.loss is not None and not callable(self.loss):
            raise InputError(f"`loss` must be a function of labels and logits, not {self.loss!r}.")
        for name in ("model", "backbone"):
            if (network := getattr(self, name)) is not None:
                from filmfed.models.extractor import Extractor
                from filmfed.models.own.traced import TracedModel

                if not isinstance(network, Extractor):
                    object.__setattr__(self, name, TracedModel.of_keras(network, f"The {name}"))

    @property
    def changes_network(self) -> bool:
        """Whether the settings alone could not build the network again."""
        return any(part is not None for part in (self.model, self.backbone, self.adaptation))

    def named(self) -> dict[str, object]:
        """Returns the parts that are set, by name, for a run's identity."""
        return {name: part for name, part in vars(self).items() if part is not None}
