"""Backbones and trained classifiers as Keras models. They take images with pixels from 0 to 255."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from filmfed.backend import tf
from filmfed.console import log
from filmfed.devices.placement import FEWEST_IMAGES_A_PASS
from filmfed.models.adaptations.adapted import AdaptedWeights
from filmfed.models.backbones.backbone import Backbone, load_backbone
from filmfed.models.backbones.small_cnn import small_cnn
from filmfed.models.catalog import AdaptationSettings, ModelSettings
from filmfed.models.classifier import Classifier
from filmfed.models.own.traced import TracedModel
from filmfed.models.saving.keras_steps import Step, assigned, built
from filmfed.models.saving.keras_tracing import NotStockError, Tracer
from filmfed.models.saving.trained import TrainedModel
from filmfed.models.weights import Weights
from filmfed.privacy.guarantee import statement

Stage = Callable[[Tracer, tf.Tensor], tf.Tensor]
_NEEDS_FILMFED = "Stock Keras layers cannot express %s, so this model needs filmfed to load."


def keras_backbone(model_type: str = "resnet18", **settings: Any) -> tf.keras.Model:
    """Returns a pretrained backbone as a functional model, from pixels of 0 to 255 to features.

    Its layers are Keras's own, and have the names of the checkpoint's. Batch norms keep their
    statistics, even under `fit`.

    Args:
      model_type: A value of --model_type.
      **settings: Other flags, such as `image_size`. `adaptation` says which weights are trainable.
    """
    chosen = ModelSettings(model_type=model_type, **settings)
    backbone = load_backbone(chosen)
    adapted = AdaptedWeights.of(chosen.chosen_adaptation(), backbone.sites, backbone.frozen)
    weights = dict(backbone.frozen) | adapted.constants | adapted.initial
    inputs, name = _images(backbone.image_size), backbone.model_type.replace("/", "_")
    try:
        stock = _with_kernels(backbone, weights, adapted.initial)
        return _model([_stock(backbone, adapted)], inputs, stock, adapted.initial, name)[0]
    except NotStockError as part:
        log.warning(_NEEDS_FILMFED, part)
    flags = AdaptationSettings.of(adapted.adaptation).recorded()
    config = dataclasses.asdict(backbone.architecture)
    config |= {"adaptation": flags.pop("adaptation"), "adaptation_settings": flags}
    whole = _opaque("BackboneLayer", config, weights, backbone.feature_shape)
    return _model([whole], inputs, weights, (), name)[0]


def trainable_model(
    classifier: Classifier, weights: Weights
) -> tuple[tf.keras.Model, dict[str, Any]]:
    """Returns a classifier as a Keras model, and its trainable variables by filmfed's names.

    The model takes float32 images with pixels from 0 to 255, or else features, and gives logits. A
    variable holds its weight's numbers in their order, but may have another shape.
    """
    extractor, adapted = classifier.extractor, classifier.adapted
    weights = {name: weights[name] for name in classifier.initial_weights()}
    inputs = _images(extractor.image_size) if extractor else _features(classifier)
    stages: list[Stage] = [functools.partial(_head, classifier)]
    try:
        values = weights
        if isinstance(extractor, Backbone):
            stages.insert(0, _stock(extractor, adapted))
            values = dict(extractor.frozen) | adapted.constants | weights
            values = _with_kernels(extractor, values, weights)
        elif extractor:
            raise NotStockError("a model that is not written in `Layers`")
        model, variables = _model(stages, inputs, values, weights)
    except NotStockError:
        shape = [classifier.num_classes]
        whole = _opaque("ClassifierLayer", {"classifier": classifier}, weights, shape)
        model, variables = _model([whole], inputs, weights)
    return model, {name: variables[name] for name in weights}


def logits_of(model: tf.keras.Model, inputs: tf.Tensor) -> tf.Tensor:
    """Returns the logits of what `trainable_model` gave, for a batch of one example or more."""
    count = tf.shape(inputs)[0]
    padded = tf.gather(inputs, tf.range(tf.maximum(count, FEWEST_IMAGES_A_PASS)) % count)
    return model(tf.cast(padded, tf.float32), training=False)[:count]


def classifier_model(trained: TrainedModel, *, resizes: bool = True) -> tf.keras.Model:
    """Returns a trained model as a Keras model, from images or feature vectors to logits.

    With `resizes`, it takes images of any size, and resizes them as training did. Its layer "head"
    has the attributes `class_names`, `multi_label` and `privacy_statement`.
    """
    classifier, extractor = trained.classifier, trained.classifier.extractor
    of_head = dataclasses.replace(classifier, extractor=None).initial_weights()
    head = {name: trained.weights[name] for name in of_head}
    inputs, first = _features(classifier), []
    if extractor:
        inputs = _images(None if resizes else extractor.image_size)
        if resizes:
            first = [functools.partial(_resized, extractor.image_size, trained.lanczos_size)]

    def around(stages: list[Stage], weights: Weights, trainable: Collection[str]) -> Any:
        stages = [*first, *stages, functools.partial(_head, classifier)]
        return _model(stages, inputs, weights | head, {*trainable, *head})[0]

    if isinstance(extractor, Backbone):
        model = _around_backbone(around, extractor, classifier.adapted, trained.weights)
    elif isinstance(extractor, TracedModel):
        weights = {name: trained.weights.get(name, x) for name, x in extractor.frozen.items()}
        config: dict[str, Any] = {"described": json.dumps(extractor.described)}
        whole = _opaque("TracedLayer", config, weights, extractor.feature_shape)
        model = around([whole], weights, ())
    elif extractor:
        config = {"classifier": classifier, "trained": trained.weights}
        model = around([_opaque("ExtractorLayer", config, (), extractor.feature_shape)], {}, ())
    else:
        model = around([], {}, ())
    describe(model, trained.class_names, classifier.multi_label, statement(trained.guarantee))
    return model


def describe(
    model: tf.keras.Model, class_names: Sequence[str], multi_label: bool, privacy_statement: str
) -> None:
    """Makes the other arguments attributes of the model's layer "head"."""
    head = model.get_layer("head")
    head.class_names, head.multi_label = tuple(class_names), multi_label
    head.privacy_statement = privacy_statement


def _around_backbone(
    around: Callable[..., Any], backbone: Backbone, adapted: AdaptedWeights, trained: Weights
) -> tf.keras.Model:
    """Returns what `around` builds on a trained backbone, with its adapters merged."""
    weights = backbone.merged(*adapted.split(trained))
    assert weights is not None  # Other adaptations are stored as traced models.
    trainable = {name for name in adapted.initial if not adapted.is_added(name)}
    for name, site in backbone.sites.items():
        if site.to_kernel and f"{name}.weight" in trainable:
            trainable ^= {f"{name}.weight", f"{name}.kernel"}
    try:
        return around([_stock(backbone)], _with_kernels(backbone, weights), trainable)
    except NotStockError as part:
        log.warning(_NEEDS_FILMFED, part)
    config = dataclasses.asdict(backbone.architecture) | {
        "adaptation": "head" if adapted.adaptation.adds_weights else adapted.adaptation.name,
        "merged": [name for name in backbone.sites if f"{name}.kernel" in weights],
    }
    return around([_opaque("BackboneLayer", config, weights, backbone.feature_shape)], weights, ())


def _model(
    stages: Sequence[Stage],
    inputs: dict[str, Any],
    weights: Weights,
    trained: Collection[str] = (),
    name: str | None = None,
) -> tuple[tf.keras.Model, dict[str, Any]]:
    """Returns the model that runs the stages in turn, and its variables by name."""
    with tf.Graph().as_default():
        tracer = Tracer(inputs, weights, trained)
        x = tracer.input
        for stage in stages:
            x = stage(tracer, x)
        steps = tracer.steps_to(x)
    try:
        model = built(steps, name)
    except RecursionError:  # Keras recurses once for each step along the longest path.
        raise NotStockError("a network this deep") from None
    return model, assigned(model, steps, tracer.values)


def _images(side: int | None) -> dict[str, Any]:
    return {"shape": [side, side, 3], "name": "images"}


def _features(classifier: Classifier) -> dict[str, Any]:
    return {"shape": list(classifier.feature_shape), "name": "features"}


def _with_kernels(backbone: Backbone, weights: Weights, trained: Collection[str] = ()) -> Weights:
    """Adds each kernel that is computed from a weight outside `trained`, for a `Conv2D` to hold."""
    return weights | {
        f"{name}.kernel": site.kernel(weights)
        for name, site in backbone.sites.items()
        if site.to_kernel and f"{name}.weight" in weights and f"{name}.weight" not in trained
    }


def _stock(backbone: Backbone, adapted: AdaptedWeights | None = None) -> Stage:
    def features(tracer: Tracer, images: tf.Tensor) -> tf.Tensor:
        if adapted:
            tracer.adapt(adapted)
        return backbone.architecture(tracer, images / 255)

    return features


def _opaque(
    kind: str, config: dict[str, Any], weights: Collection[str], shape: Sequence[int]
) -> Stage:
    """Returns a stage that is one of filmfed's own layers. `shape` is that of one output."""
    config = config | {"name": "network"}
    return lambda tracer, x: tracer.stand_in(
        Step(kind, [x], config, sorted(weights)), [None, *shape]
    )


def _head(classifier: Classifier, tracer: Tracer, x: tf.Tensor) -> tf.Tensor:
    if not classifier.has_head:
        unchanged = Step("Activation", [x], {"activation": "linear", "name": "head"})
        return tracer.stand_in(unchanged, x.shape)
    x = classifier.normalization(x)
    x = small_cnn(tracer, x) if classifier.cnn else tf.reshape(x, [-1, math.prod(x.shape[1:])])
    if classifier.hidden_units:
        x = tf.tanh(tracer.dense(x, "hidden", classifier.hidden_units))
    return tracer.dense(x, "head", classifier.num_classes)


def _resized(size: int, lanczos_size: int | None, tracer: Tracer, images: tf.Tensor) -> tf.Tensor:
    """Resizes as Pillow does. Images of `size` by `size` count as prepared, and are unchanged."""

    def resizing(x: tf.Tensor, height: int, width: int, method: str) -> tf.Tensor:
        config = {"height": height, "width": width, "interpolation": method, "antialias": True}
        return tracer.stand_in(Step("Resizing", [x], config), [None, height, width, x.shape[-1]])

    x, filters = images, [("lanczos3", lanczos_size)] if lanczos_size else []
    for method, side in filters if lanczos_size == size else [*filters, ("bilinear", size)]:
        # Pillow rounds to 8 bits after resizing the rows, and again after the columns. So each pass
        # has the other axis in the place of the channels, which `Resizing` leaves alone.
        for order in ([0, 2, 3, 1], [0, 3, 2, 1]):
            x = resizing(tf.transpose(x, order), side, 3, method)
            x = tf.floor(tf.clip_by_value(x + 0.5, 0, 255))
        x = tf.transpose(x, [0, 1, 3, 2])
    ones = tf.raw_ops.OnesLike(x=images)
    height = tf.reduce_sum(ones[:, :, :1, :1], 1, keepdims=True)
    width = tf.reduce_sum(ones[:, :1, :, :1], 2, keepdims=True)
    is_other_size = tf.minimum(tf.abs(height - size) + tf.abs(width - size), 1)
    prepared = resizing(images, size, size, "nearest")
    return prepared + is_other_size * (x - prepared)
