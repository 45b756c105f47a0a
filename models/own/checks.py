"""Tries a classifier with a user's own parts on made-up data, before it sees any real data."""

from collections.abc import Sequence

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.keys import generator
from filmfed.models.classifier import Classifier
from filmfed.models.extractor import Extractor
from filmfed.models.gradients import Batch, Tensors
from filmfed.models.purity import blamed_on, made_up_images, mixes_examples, refuse_state


def check_network(classifier: Classifier, what: str) -> None:
    """Refuses a network that keeps state, or in which one image's results depend on another's.

    The trained weights are moved from their start, where zeros could hide such a dependence.
    """
    assert classifier.extractor
    images = made_up_images(classifier.extractor.image_size)
    rng = generator(0, "probe weights")
    with blamed_on(what):
        initial = classifier.initial_weights()
    groups = len(images) if classifier.shares_backbone else 1
    weights = {
        name: value
        + rng.standard_normal((groups, *value.shape), np.float32) * _perturbation_scale(value)
        for name, value in initial.items()
    }
    labels = rng.integers(2, size=(len(images), *classifier.batch_spec().labels.shape[1:]))
    shared = {name: tf.constant(value[0]) for name, value in weights.items()}
    with blamed_on(what):
        features = tf.function(
            lambda images: classifier.features(shared, images), autograph=False
        ).get_concrete_function(classifier.batch_spec().inputs)
        refuse_state(features.graph.as_graph_def(), what)
        _check_features(features(tf.constant(images)).numpy(), classifier, what)
        mixes = mixes_examples(lambda batch: features(tf.gather(images, list(batch))))
        if not mixes and classifier.adapts_backbone and classifier.shares_backbone:
            mixes = _mixes_groups(classifier, weights, images, labels, what)
    if mixes:
        raise InputError(
            f"{what} makes one image's result depend on the rest of its batch, which would void "
            "the guarantee. Use no statistics of the batch, and no other image's weights."
        )


def check_whole_model(model: Extractor, num_classes: int) -> None:
    """Refuses a model that does not end in one logit for each class."""
    if model.feature_shape != (num_classes,):
        raise InputError(
            f"The model's output has the shape {model.feature_shape} for an image, but the data "
            f"has {num_classes} classes. To put a head on it, pass it as `backbone`."
        )
    outputs = model.features(tf.constant(made_up_images(model.image_size)), {}).numpy()
    if outputs.min() >= 0 and np.allclose(outputs.sum(1), 1):
        raise InputError("The model returns probabilities. Take off its softmax: it needs logits.")


def made_up_step(classifier: Classifier) -> tuple[dict[str, np.ndarray], Batch]:
    """Returns arguments for `Classifier.gradients`: one group of two blank examples."""
    spec = classifier.batch_spec()
    inputs, labels = (np.zeros([2, *x.shape[1:]], x.dtype.name) for x in (spec.inputs, spec.labels))
    weights = {name: value[None] for name, value in classifier.initial_weights().items()}
    return weights, Batch.of(inputs, labels, np.array([2]))


def _perturbation_scale(value: np.ndarray) -> np.float32:
    """Returns a tenth of a weight's root mean square, or 0.01 if that is zero."""
    return np.float32(0.1 * (np.sqrt(np.mean(np.square(value))) or 0.1))


def _check_features(features: np.ndarray, classifier: Classifier, what: str) -> None:
    if features.shape[1:] != tuple(classifier.feature_shape) or features.dtype != np.float32:
        raise InputError(
            f"{what} must give float32 features of the shape {classifier.feature_shape}, not "
            f"{features.dtype} of {features.shape[1:]}."
        )
    if not np.isfinite(features).all():
        raise InputError(f"{what} gives numbers that are not finite, on pixels from 0 to 255.")


def _mixes_groups(
    classifier: Classifier,
    weights: dict[str, np.ndarray],
    images: np.ndarray,
    labels: np.ndarray,
    what: str,
) -> bool:
    """Returns whether a client's gradient depends on others, with one image for each client."""

    def by_group(weights: Tensors, batch: Batch) -> Tensors:
        gradients = classifier.gradients(weights, batch).summed()
        return {name: gradients[name] for name in classifier.adapted.initial}

    specs = {name: tf.TensorSpec([None, *value.shape[1:]]) for name, value in weights.items()}
    traced = tf.function(by_group, autograph=False).get_concrete_function(
        specs, classifier.batch_spec()
    )
    refuse_state(traced.graph.as_graph_def(), what)

    def results(numbers: Sequence[int]) -> Tensors:
        rows = list(numbers)
        batch = Batch.of(images[rows], labels[rows], np.ones(len(rows), int))
        own = {name: value[rows] for name, value in weights.items()}
        return traced(*tf.nest.map_structure(tf.constant, (own, batch)))

    return mixes_examples(results)
