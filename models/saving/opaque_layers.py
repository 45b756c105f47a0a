"""Whole networks as single Keras layers, which need filmfed.

Older exports are made of them, and so is a network that stock layers cannot express.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.models.backbones.backbone import Architecture
from filmfed.models.catalog import AdaptationSettings
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.ops.layers import Layers, Options
from filmfed.models.own.traced import TracedModel
from filmfed.models.weights import Weights

_register = tf.keras.utils.register_keras_serializable("filmfed")


class _NamedWeights(tf.keras.layers.Layer):
    """A layer whose variables go by filmfed's names for them."""

    def _add(self, shapes: dict[str, Any], trainable: Any) -> None:
        self.names = tuple(sorted(shapes))
        self.values = [
            self.add_weight(
                name=name, shape=shapes[name], initializer="zeros", trainable=name in trainable
            )
            for name in self.names
        ]

    def tensors(self) -> dict[str, tf.Tensor]:
        """Returns the variables' values, by name."""
        return dict(zip(self.names, map(tf.convert_to_tensor, self.values), strict=True))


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

    def __init__(self, classifier: Classifier, trained: Weights, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        assert classifier.extractor
        self.extractor = classifier.extractor
        self._features = self.extractor.for_export(*classifier.adapted.split(trained))

    @tf.autograph.experimental.do_not_convert
    def call(self, images: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the features of images with pixels from 0 to 255."""
        return self._features(images)


@_register
class HeadLayer(_NamedWeights):
    """The head of an older export. It carries the class names and the privacy statement."""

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
        self.multi_label = classifier["multi_label"]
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


class ClassifierLayer(_NamedWeights):
    """Any classifier as one layer, whose variables are just the trained weights."""

    def __init__(self, classifier: Classifier, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._logits = classifier.logits
        shapes = {name: value.shape for name, value in classifier.initial_weights().items()}
        self._add(shapes, shapes)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, **_: Any) -> tf.Tensor:
        """Returns the logits [examples, classes]."""
        return self._logits(self.tensors(), inputs)


OPAQUE_LAYERS = {
    kind.__name__: kind
    for kind in (BackboneLayer, ClassifierLayer, ExtractorLayer, HeadLayer, TracedLayer)
}
