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
from filmfed.models.catalog import BACKBONES, HUB, BackboneSettings, as_adaptation, is_repository
from filmfed.models.extractor import Extractor
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.weights import Site, Weights, WeightSpec, WeightStore


@dataclasses.dataclass(frozen=True)
class Outline:
    """The weights that a network needs, and the shape of its output for one example."""

    specs: dict[str, WeightSpec]
    output_shape: tuple[int, ...]
    sites: dict[str, Site] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, network: Callable[[Layers, tf.Tensor], tf.Tensor], input_shape: tuple[int, ...]
    ) -> "Outline":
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
        return cls(layers.specs, tuple(output.shape[1:]), sites)

    def adapted(self, adaptation: Adaptation | str) -> AdaptedWeights:
        """An adaptation's weights, for their names and shapes. No weights are loaded."""
        blank = {
            name: np.broadcast_to(np.float32(1), spec.shape) for name, spec in self.specs.items()
        }
        return AdaptedWeights.of(as_adaptation(adaptation), self.sites, blank)

    def count(self, adaptation: Adaptation | str | None = None) -> int:
        """The parameters that an adaptation trains; without one, every stored number."""
        if adaptation:
            return sum(value.size for value in self.adapted(adaptation).initial.values())
        return sum(math.prod(spec.shape) for spec in self.specs.values())

    def random_weights(self, seed: int) -> Weights:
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
        """Reads a checkpoint's configs, but no weights."""
        info, path = pretraining_info(settings), settings.restore_model_path
        model_type = info.model_type if info else settings.model_type
        checkpoint = None
        if is_repository(model_type):
            folder = weight_files.located(path).parent if path and not info else None
            checkpoint = Checkpoint.read(model_type, folder)
        size = settings.image_size or (info or checkpoint or BACKBONES[model_type]).image_size
        options = Options((info or settings).width, settings.feature_block, settings.feature_grid)
        return cls(model_type, size, options, checkpoint.to_json() if checkpoint else None)

    def __call__(self, layers: Layers, images: tf.Tensor) -> tf.Tensor:
        """Features of images whose pixels run from 0 to 1."""
        if self.checkpoint:
            return Checkpoint.from_json(self.checkpoint)(layers, images, self.options)
        function = pkgutil.resolve_name(BACKBONES[self.model_type].architecture)
        return function(layers, images, self.options)

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline.of(self, (self.image_size, self.image_size, 3))


class Backbone(Extractor):
    """An `Extractor` whose weights can be adapted."""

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
        named = digest(self.architecture, self._mixed_precision, self.store.fingerprint)
        return (
            digest(named, self.architecture.checkpoint) if self.architecture.checkpoint else named
        )

    @property
    def weights_fingerprint(self) -> str:
        return self.store.fingerprint

    @property
    def sites(self) -> dict[str, Site]:
        return self.architecture.outline.sites

    @property
    def frozen(self) -> Mapping[str, np.ndarray]:
        return self.store

    def weights(self) -> Weights:
        """A copy of the frozen weights."""
        return {name: value.copy() for name, value in self.store.items()}

    def merged(self, adapted: Weights, adapters: Adapters) -> Weights | None:
        """Weights that give the adapted features alone, or None if the adapters cannot merge."""
        weights = self.weights() | adapted
        for name, own in adapters.weights.items():
            site, values = self.sites[name], {word: value[0] for word, value in own.items()}
            if not site.kernel_shape:
                return None
            kernel = adapters.adaptation.merge(site, site.kernel(weights), values)
            if kernel is None:
                return None
            del weights[f"{name}.weight"]
            weights[f"{name}.kernel" if site.to_kernel else f"{name}.weight"] = kernel
        return weights

    def for_export(self, adapted: Weights, adapters: Adapters) -> Callable[[tf.Tensor], tf.Tensor]:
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
        layers = Layers(self.store, adapted, adapters=adapters, tuned_for=self._tuned_for)
        images = tf.cast(images, tf.float32) / 255
        if self._mixed_precision:
            images = tf.cast(images, tf.bfloat16)
        return tf.cast(self.architecture(layers, images), tf.float32)

    def replica(self) -> "Backbone":
        return Backbone(self.architecture, self.weights(), mixed_precision=self._mixed_precision)


def pretraining_info(settings: BackboneSettings) -> weight_files.ExtractorInfo | None:
    """What `pretrain` recorded of the weights that the settings name, if it wrote them."""
    if settings.model_type == HUB or not settings.restore_model_path:
        return None
    return weight_files.extractor_info(weight_files.located(settings.restore_model_path))


def load_backbone(
    settings: BackboneSettings, *, seed: int = 0, mixed_precision: bool = False
) -> Backbone:
    """Weights are random only when the settings ask for that."""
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
    """The backbone or the hub model that the settings name."""
    if settings.model_type == HUB:
        from filmfed.models.backbones.hub import HubExtractor

        return HubExtractor(str(settings.restore_model_path), settings.image_size)
    return load_backbone(settings, seed=seed, mixed_precision=mixed_precision)
