"""A feature extractor: an architecture with its frozen weights."""

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from filmfed.backend import tf
from filmfed.devices.gpus import usable_gpus
from filmfed.errors import InputError
from filmfed.files import digest
from filmfed.keys import generator
from filmfed.memory import require_memory
from filmfed.models.adaptation import Adaptation, Adapters
from filmfed.models.adaptations.adapted import AdaptedWeights
from filmfed.models.backbones import weight_files
from filmfed.models.backbones.checkpoints import Checkpoint
from filmfed.models.backbones.hub import HubExtractor
from filmfed.models.catalog import BACKBONES, HUB, BackboneSettings, as_adaptation, is_repository
from filmfed.models.extractor import Extractor
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.weights import Site, Weights, WeightSpec, WeightStore


@dataclasses.dataclass(frozen=True)
class Outline:
    """A network's weights and layers by name, and the shapes of its outputs for one example."""

    specs: dict[str, WeightSpec]
    output_shape: tuple[int, ...]
    sites: dict[str, Site] = dataclasses.field(default_factory=dict)
    stage_shapes: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(
        cls, network: Callable[[Layers, tf.Tensor], tf.Tensor], input_shape: tuple[int, ...]
    ) -> "Outline":
        """Returns the outline of a network, by tracing it on examples of `input_shape`."""
        layers = Layers(None)
        with tf.Graph().as_default():
            output = network(layers, tf.compat.v1.placeholder(tf.float32, [None, *input_shape]))
        by_layer: dict[str, dict[str, WeightSpec]] = {}
        for name, spec in layers.specs.items():
            by_layer.setdefault(name.rpartition(".")[0], {})[name] = spec
        sites = {
            name: dataclasses.replace(layers.sites.get(name, Site(name)), weights=specs)
            for name, specs in by_layer.items()
        }
        stage_shapes = tuple(tuple(maps.shape[1:]) for maps in layers.stage_outputs)
        return cls(layers.specs, tuple(output.shape[1:]), sites, stage_shapes)

    def adapted(self, adaptation: Adaptation | str) -> AdaptedWeights:
        """Returns an adaptation's weights, right in name and shape only. It loads no weights."""
        blank = {
            name: np.broadcast_to(np.float32(1), spec.shape) for name, spec in self.specs.items()
        }
        return AdaptedWeights.of(as_adaptation(adaptation), self.sites, blank)

    def count(self) -> int:
        """Returns the number of parameters."""
        return sum(math.prod(spec.shape) for spec in self.specs.values())

    def random_weights(self, seed: int) -> Weights:
        """Returns the weights of an untrained network, drawn from a public seed."""
        # They are held twice: as arrays, and as tensors.
        require_memory(8 * self.count(), "A network of this size", "Lower --width.")
        return {name: spec.initial(generator(seed, name)) for name, spec in self.specs.items()}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A row of the catalog or a Hugging Face checkpoint, at one image size.

    Attributes:
      checkpoint: A `Checkpoint` as JSON. The `repr` leaves it out, since fingerprints that users
        have stored are made of the `repr`.
    """

    model_type: str
    image_size: int
    options: Options
    checkpoint: str | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def chosen_by(cls, settings: BackboneSettings) -> "Architecture":
        """Returns what the settings name. It may read a checkpoint's configs, but no weights."""
        info = pretraining_info(settings)
        path = settings.restore_model_path
        model_type = info.model_type if info else settings.model_type
        checkpoint = None
        if is_repository(model_type):
            folder = weight_files.located(path).parent if path and not info else None
            checkpoint = Checkpoint.read(model_type, folder)
        defaults = info or checkpoint or BACKBONES[model_type]
        size = settings.image_size or defaults.image_size
        width = info.width if info else settings.width
        block = settings.feature_block or settings.fallback("feature_block")
        options = Options(width, block, settings.feature_grid)
        return cls(model_type, size, options, checkpoint.to_json() if checkpoint else None)

    def __call__(self, layers: Layers, images: tf.Tensor) -> tf.Tensor:
        """Returns the features of images [images, side, side, 3], with pixels from 0 to 1."""
        if self.checkpoint:
            return Checkpoint.from_json(self.checkpoint)(layers, images, self.options)
        function = pkgutil.resolve_name(BACKBONES[self.model_type].architecture)
        return function(layers, images, self.options)

    @functools.cached_property
    def outline(self) -> Outline:
        """The weights that it needs, and the shape of its features."""
        return Outline.of(self, (self.image_size, self.image_size, 3))


class Backbone(Extractor):
    """An `Extractor` that is an architecture with its weights, and so can be adapted."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, np.ndarray],
        *,
        mixed_precision: bool = False,
    ) -> None:
        self.architecture = architecture
        self.model_type = architecture.model_type
        self.store = WeightStore(weights)
        self.image_size = architecture.image_size
        self.feature_shape = architecture.outline.output_shape
        self._mixed_precision = mixed_precision
        self._tuned_for: Literal["cpu", "gpu"] = (
            "gpu" if mixed_precision or usable_gpus() else "cpu"
        )

    @property
    def fingerprint(self) -> str:
        """A digest of the architecture, the precision and the weights."""
        named = digest(self.architecture, self._mixed_precision, self.store.fingerprint)
        checkpoint = self.architecture.checkpoint
        return digest(named, checkpoint) if checkpoint else named

    @property
    def weights_fingerprint(self) -> str:
        """A digest of the weights alone."""
        return self.store.fingerprint

    @property
    def sites(self) -> dict[str, Site]:
        """The architecture's layers, by name."""
        return self.architecture.outline.sites

    @property
    def frozen(self) -> Mapping[str, np.ndarray]:
        """The frozen weights, by name. They must not be changed."""
        return self.store

    def weights(self) -> Weights:
        """Returns a copy of the frozen weights, by name."""
        return {name: value.copy() for name, value in self.store.items()}

    def merged(self, adapted: Weights, adapters: Adapters) -> Weights | None:
        """Returns all weights with the adapters merged in, or None if one cannot be merged."""
        weights = self.weights() | adapted
        for name, own in adapters.weights.items():
            site = self.sites[name]
            values = {word: value[0] for word, value in own.items()}
            if not site.kernel_shape:
                return None
            kernel = adapters.adaptation.merge(site, site.kernel(weights), values)
            if kernel is None:
                return None
            del weights[f"{name}.weight"]
            weights[f"{name}.kernel" if site.to_kernel else f"{name}.weight"] = kernel
        return weights

    def for_export(self, adapted: Weights, adapters: Adapters) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns a function from images to features, with the adapters merged if possible."""
        merged = self.merged(adapted, adapters)
        store = WeightStore(merged or self.weights() | adapted)

        def features(images: tf.Tensor) -> tf.Tensor:
            layers = Layers(store, adapters=None if merged else adapters)
            return self.architecture(layers, tf.cast(images, tf.float32) / 255)

        return features

    def features(
        self,
        images: tf.Tensor,
        adapted: Mapping[str, tf.Tensor],
        adapters: Adapters | None = None,
    ) -> tf.Tensor:
        """Returns float32 features, computed in bfloat16 under mixed precision."""
        layers = Layers(self.store, adapted, adapters=adapters, tuned_for=self._tuned_for)
        return tf.cast(self.architecture(layers, self._scaled(images)), tf.float32)

    def stage_outputs(self, images: tf.Tensor) -> list[tf.Tensor]:
        """Returns the frozen network's maps after each stage, if it is a ResNet."""
        layers = Layers(self.store, tuned_for=self._tuned_for)
        self.architecture(layers, self._scaled(images))
        return layers.stage_outputs

    def _scaled(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.cast(images, tf.float32) / 255
        return tf.cast(images, tf.bfloat16) if self._mixed_precision else images

    def replica(self) -> "Backbone":
        """Returns a copy whose weights are on the current device."""
        return Backbone(self.architecture, self.weights(), mixed_precision=self._mixed_precision)


def pretraining_info(settings: BackboneSettings) -> weight_files.ExtractorInfo | None:
    """Returns what `pretrain` recorded with the settings' weights, or None for other weights."""
    if settings.model_type == HUB or not settings.restore_model_path:
        return None
    return weight_files.extractor_info(weight_files.located(settings.restore_model_path))


def load_backbone(
    settings: BackboneSettings, *, seed: int = 0, mixed_precision: bool = False
) -> Backbone:
    """Returns the backbone that the settings name, and downloads its weights if need be.

    They are drawn from `seed` only when the settings ask for random weights.
    """
    usable_gpus()  # Before any weight goes to a device.
    architecture = Architecture.chosen_by(settings)
    outline, model_type = architecture.outline, architecture.model_type
    repository = model_type if architecture.checkpoint else BACKBONES[model_type].repository
    weights: Mapping[str, np.ndarray]
    if settings.random_weights or not outline.specs:
        weights = outline.random_weights(seed)
    else:
        if settings.restore_model_path:
            path = weight_files.located(settings.restore_model_path)
        elif repository:
            path = weight_files.downloaded(repository)
        else:
            raise InputError(
                f"--model_type={model_type} has no published weights. Pass a `pretrain` run as "
                "--restore_model_path, or ask for --random_weights."
            )
        shapes = {name: spec.shape for name, spec in outline.specs.items()}
        stored = architecture.checkpoint
        stored_name = Checkpoint.from_json(stored).stored_name if stored else str
        weights = weight_files.WeightFile(path, shapes, model_type, stored_name)
    return Backbone(architecture, weights, mixed_precision=mixed_precision)


def load_extractor(
    settings: BackboneSettings, *, seed: int = 0, mixed_precision: bool = False
) -> Extractor:
    """Returns the hub model that the settings name, or else what `load_backbone` returns."""
    if settings.model_type == HUB:
        return HubExtractor(str(settings.restore_model_path), settings.image_size)
    return load_backbone(settings, seed=seed, mixed_precision=mixed_precision)
