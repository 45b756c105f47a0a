"""Backbones and trained classifiers as Keras models. They take images with pixels from 0 to 255."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.files import plain
from filmfed.models.adaptations.adapted import AdaptedWeights
from filmfed.models.backbones.backbone import Architecture, Backbone, load_backbone
from filmfed.models.catalog import AdaptationSettings, ModelSettings
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.extractor import Extractor
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.own.traced import TracedModel
from filmfed.models.saving.trained import HEAD_FIELDS, TrainedModel
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import statement

_register = tf.keras.utils.register_keras_serializable("filmfed")


class _NamedWeights(tf.keras.layers.Layer):
    """A layer whose variables go by filmfed's names for them."""

    def _add(self, shapes: dict[str, Any], trainable: Any) -> None:
        self._names = tuple(sorted(shapes))
        self.values = [
            self.add_weight(
                name=name, shape=shapes[name], initializer="zeros", trainable=name in trainable
            )
            for name in self._names
        ]

    def tensors(self) -> dict[str, tf.Tensor]:
        """Returns the variables' values, by name."""
        return dict(zip(self._names, map(tf.convert_to_tensor, self.values), strict=True))

    def assign(self, weights: Weights) -> None:
        """Sets each variable to the weight of its name."""
        for name, variable in zip(self._names, self.values, strict=True):
            variable.assign(weights[name])


@_register
class BackboneLayer(_NamedWeights):
    """A layer from images to features. Only the weights of `adaptation` are trainable.

    Args:
      model_type: With `image_size`, `options` and `checkpoint`, the fields of its `Architecture`.
      adaptation: With `adaptation_settings`, the flags that choose its `Adaptation`.
      merged: The convolutions that hold a whole kernel in place of their stored weight.
    """

    def __init__(
        self,
        model_type: str,
        image_size: int,
        options: dict[str, int],
        adaptation: str,
        adaptation_settings: dict[str, Any] | None = None,
        merged: Sequence[str] = (),
        checkpoint: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._architecture = Architecture(model_type, image_size, Options(**options), checkpoint)
        self._settings = AdaptationSettings(adaptation=adaptation, **adaptation_settings or {})
        self._merged = tuple(merged)
        outline = self._architecture.outline
        self._adapted = outline.adapted(self._settings.chosen_adaptation())
        shapes = {name: spec.shape for name, spec in outline.specs.items()}
        for name, value in (self._adapted.initial | self._adapted.constants).items():
            shapes[name] = value.shape
        for name in merged:
            del shapes[f"{name}.weight"]
            shapes[f"{name}.kernel"] = outline.sites[name].kernel_shape
        self._add(shapes, self._adapted.initial)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for Keras to save."""
        settings = self._settings.recorded()
        return {
            **super().get_config(),
            **dataclasses.asdict(self._architecture),
            "adaptation": settings.pop("adaptation"),
            "adaptation_settings": settings,
            "merged": list(self._merged),
        }

    @tf.autograph.experimental.do_not_convert
    def call(self, images: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the features of images with pixels from 0 to 255."""
        weights = self.tensors()
        layers = Layers(None, weights, adapters=self._adapted.split(weights)[1])
        return self._architecture(layers, tf.cast(images, tf.float32) / 255)


@_register
class TracedLayer(_NamedWeights):
    """A user's own network as a layer. `described` is that of its `TracedModel`, as JSON."""

    def __init__(self, described: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._described = described
        facts = json.loads(described)
        blank = {name: np.zeros(shape, np.float32) for name, shape in facts["shapes"].items()}
        self._network = TracedModel(facts, blank)
        self._add(facts["shapes"], facts["trainable"])

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for Keras to save."""
        return {**super().get_config(), "described": self._described}

    @tf.autograph.experimental.do_not_convert
    def call(self, images: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the network's output for images with pixels from 0 to 255."""
        return self._network.features(images, self.tensors())


class ExtractorLayer(tf.keras.layers.Layer):
    """Any other extractor as a frozen layer. A `.keras` file cannot hold it."""

    def __init__(self, extractor: Extractor, adapted: AdaptedWeights, trained: Weights) -> None:
        super().__init__()
        self.extractor = extractor
        self._features = extractor.for_export(*adapted.split(trained))

    @tf.autograph.experimental.do_not_convert
    def call(self, images: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the features of images with pixels from 0 to 255."""
        return self._features(images)


@_register
class HeadLayer(_NamedWeights):
    """A layer from features to logits. It carries the class names and the privacy statement."""

    def __init__(
        self,
        classifier: dict[str, Any],
        normalization: dict[str, Any],
        class_names: list[str],
        privacy_statement: str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.class_names, self.privacy_statement = tuple(class_names), privacy_statement
        self._settings = (classifier, normalization)
        statistics: dict[str, Any] = {
            k: np.array(v) if isinstance(v, list) else v for k, v in normalization.items()
        }
        self._classifier = Classifier(
            extractor=None, normalization=Normalization(**statistics), **classifier
        )
        shapes = {name: value.shape for name, value in self._classifier.initial_weights().items()}
        self._add(shapes, shapes)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for Keras to save."""
        return {
            **super().get_config(),
            "classifier": dict(self._settings[0]),
            "normalization": dict(self._settings[1]),
            "class_names": list(self.class_names),
            "privacy_statement": self.privacy_statement,
        }

    @tf.autograph.experimental.do_not_convert
    def call(self, features: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the logits [examples, classes]."""
        return self._classifier.logits(self.tensors(), features)


@functools.singledispatch
def _layer_of(extractor: Extractor, adapted: AdaptedWeights, trained: Weights) -> Any:
    """Returns a trained extractor as a Keras layer."""
    return ExtractorLayer(extractor, adapted, trained)


@_layer_of.register
def _backbone_layer(extractor: Backbone, adapted: AdaptedWeights, trained: Weights) -> Any:
    weights = extractor.merged(*adapted.split(trained))
    assert weights is not None  # Other adaptations are stored as traced models.
    adaptation = adapted.adaptation
    layer = BackboneLayer(
        **dataclasses.asdict(extractor.architecture),
        adaptation="head" if adaptation.adds_weights else adaptation.name,
        merged=[name for name in extractor.sites if f"{name}.kernel" in weights],
    )
    layer.assign(weights)
    return layer


@_layer_of.register
def _traced_layer(extractor: TracedModel, adapted: AdaptedWeights, trained: Weights) -> Any:
    layer = TracedLayer(json.dumps(extractor.described))
    layer.assign(extractor.frozen | trained)
    return layer


def _images(extractor: Extractor) -> Any:
    return tf.keras.Input([extractor.image_size, extractor.image_size, 3], name="images")


def keras_backbone(model_type: str = "resnet18", **settings: Any) -> tf.keras.Model:
    """Returns a pretrained backbone as a Keras model, from pixels from 0 to 255 to features.

    Args:
      model_type: A value of --model_type.
      **settings: Other flags, such as `image_size`. `adaptation` says which weights are trainable.
    """
    chosen = ModelSettings(model_type=model_type, **settings)
    backbone = load_backbone(chosen)
    adapted = AdaptedWeights.of(chosen.chosen_adaptation(), backbone.sites, backbone.frozen)
    flags = AdaptationSettings.of(adapted.adaptation).recorded()
    layer = BackboneLayer(
        **dataclasses.asdict(backbone.architecture),
        adaptation=flags.pop("adaptation"),
        adaptation_settings=flags,
    )
    layer.assign(backbone.weights() | adapted.initial | adapted.constants)
    images = _images(backbone)
    return tf.keras.Model(images, layer(images), name=backbone.model_type.replace("/", "_"))


def classifier_model(trained: TrainedModel) -> tf.keras.Model:
    """Returns a trained model as a Keras model, from images or feature vectors to logits."""
    classifier, extractor = trained.classifier, trained.classifier.extractor
    head = HeadLayer(
        {name: getattr(classifier, name) for name in ("feature_shape", *HEAD_FIELDS)},
        plain(dataclasses.asdict(classifier.normalization)),
        list(trained.class_names),
        statement(trained.guarantee),
        name="head",
    )
    head.assign(trained.weights)
    if extractor is None:
        features = tf.keras.Input(classifier.feature_shape, name="features")
        return tf.keras.Model(features, head(features))
    images = _images(extractor)
    layer = _layer_of(extractor, classifier.adapted, trained.weights)
    return tf.keras.Model(images, head(layer(images)))


class _ClassifierLayer(_NamedWeights):
    def __init__(self, classifier: Classifier, weights: Weights) -> None:
        super().__init__()
        self._logits = classifier.logits
        shapes = {name: value.shape for name, value in classifier.initial_weights().items()}
        self._add(shapes, shapes)
        self.assign(weights)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, **_: Any) -> tf.Tensor:
        return self._logits(self.tensors(), inputs)


def trainable_model(
    classifier: Classifier, weights: Weights
) -> tuple[tf.keras.Model, dict[str, Any]]:
    """Returns a classifier as a Keras model, and its trainable variables by filmfed's names.

    The model takes float32 images with pixels from 0 to 255, or else features, and gives logits. A
    variable holds its weight's numbers in their order, but may have another shape.
    """
    inputs = tf.keras.Input(classifier.batch_spec().inputs.shape[1:])
    layer = _ClassifierLayer(classifier, weights)
    return tf.keras.Model(inputs, layer(inputs)), dict(zip(layer._names, layer.values, strict=True))
