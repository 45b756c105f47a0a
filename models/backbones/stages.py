"""The layers of a ResNet that a head could read, and all their features from one forward pass."""

from collections.abc import Mapping
from typing import NamedTuple

from filmfed.backend import tf
from filmfed.files import digest
from filmfed.models.adaptation import Adapters
from filmfed.models.backbones.backbone import Backbone, Outline
from filmfed.models.backbones.resnet import pooled
from filmfed.models.extractor import Extractor

# Stages and grids. None has more features than the last, since the noise on a head grows with them.
_CANDIDATES = ((1, 2), (2, 1), (2, 2), (3, 1), (4, 1))
_LEAST_USUAL_SIDE = 4


class Layer(NamedTuple):
    """A stage's output, pooled to a grid.

    Attributes:
      block: The stage, as --feature_block counts.
      grid: The side that it is pooled to, as in --feature_grid.
      columns: Where its features lie among those of `EveryLayer`.
      is_usual: Whether it is the layer to take without evidence: the last whose map is 4×4 or more.
    """

    block: int
    grid: int
    columns: slice
    is_usual: bool


def layers_of(outline: Outline) -> list[Layer]:
    """Returns the layers that are worth choosing among. Only a ResNet has any."""
    shapes = dict(enumerate(outline.stage_shapes, 1))
    large = [block for block, shape in shapes.items() if shape[0] >= _LEAST_USUAL_SIDE]
    usual = (max([2, *large]), 1)
    layers: list[Layer] = []
    start = 0
    for block, grid in _CANDIDATES:
        if block in shapes and shapes[block][0] % grid == 0:
            stop = start + grid * grid * shapes[block][-1]
            layers.append(Layer(block, grid, slice(start, stop), (block, grid) == usual))
            start = stop
    return layers


class EveryLayer(Extractor):
    """A frozen backbone whose features are those of all its `layers`, side by side."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.layers = layers_of(backbone.architecture.outline)
        self.image_size = backbone.image_size
        self.feature_shape = (self.layers[-1].columns.stop,)

    @property
    def fingerprint(self) -> str:
        """A digest of the backbone and of the layers."""
        return digest(self._backbone.fingerprint, [layer[:2] for layer in self.layers])

    def features(
        self,
        images: tf.Tensor,
        adapted: Mapping[str, tf.Tensor],
        adapters: Adapters | None = None,
    ) -> tf.Tensor:
        """Returns the features of every layer, [images, features]."""
        maps = self._backbone.stage_outputs(images)
        parts = [pooled(maps[layer.block - 1], layer.grid) for layer in self.layers]
        return tf.cast(tf.concat(parts, 1), tf.float32)

    def replica(self) -> "EveryLayer":
        """Returns a copy whose weights are on the current device."""
        return EveryLayer(self._backbone.replica())
