"""The closed-form head: a linear discriminant on whitened features, and its refinement.

Three means give the features' centre, a whitening, and a direction for each class. Each step of
refinement is one more mean, of gradients in the whitened space. The last mean calibrates. Where
the classes' names give a head, the steps start from that in place of the discriminant.
"""

import dataclasses
import functools
import math

import numpy as np

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Split
from filmfed.models.classifier import FEATURE_NORM, Classifier, Model, Normalization
from filmfed.models.weights import Weights
from filmfed.spec.methods import MOST_CLOSED_FORM_FEATURES, ClosedFormSpec
from filmfed.training.closed_form import layer_vote, statistics
from filmfed.training.closed_form.head import LinearHead, calibrated, from_data
from filmfed.training.closed_form.means import PrivateMeans
from filmfed.training.closed_form.names import from_names
from filmfed.training.task import Task

LAYER = "layer"
_FEWEST_STEPS_FROM_NAMES = 2


def check_fits_closed_form(shape: tuple[int, ...]) -> None:
    """Refuses features of a shape that the closed-form head cannot take."""
    if math.prod(shape) > MOST_CLOSED_FORM_FEATURES:
        raise InputError(
            f"The closed-form head takes up to {MOST_CLOSED_FORM_FEATURES:,} features, and there "
            f"are {math.prod(shape):,}. Choose a model with fewer, or another method."
        )


def fit_head(means: PrivateMeans, spec: ClosedFormSpec, task: Task, train: Split) -> Weights:
    """Fits the head from private means, and returns its arrays.

    Args:
      means: The engine's means over its records.
      spec: The steps of the fit.
      task: The model. If a layer is chosen, it is cut there.
      train: The records' examples.

    Returns:
      The head's "kernel", [features, classes], and "bias"; the "centre" and "scale", each
      [features], that are applied to features of norm 1 before it; and any chosen "layer".
    """
    chosen = {}
    if spec.chooses_layer:
        layers = task.show_every_layer()
        votes = means.of_votes(functools.partial(layer_vote.vote, layers), task.features(train))
        block, grid, *_ = layer_vote.elected(layers, votes)
        log.info("The vote chose --feature_block=%d --feature_grid=%d.", block, grid)
        task.cut_at(block, grid)
        chosen[LAYER] = np.array([block, grid])
    return chosen | solved(means, task.classifier, spec.refinement_steps)


def solved(means: PrivateMeans, classifier: Classifier, refinement_steps: int) -> Weights:
    """Returns the arrays of the classifier's head, after so many steps of refinement."""
    width, multi_label = math.prod(classifier.feature_shape), classifier.multi_label
    first = means.of_rows(statistics.centre_rows, statistics.CENTRE_CLIP)
    centre = first.mean[:width]
    if refinement_steps:
        centre = statistics.shrunk_to_mean(centre, first.noise)
    frequencies = statistics.label_frequencies(first.mean[width:], first.noise)
    variance = max(1 - float(centre @ centre), 0.05)

    moments = means.of_products(lambda x, _: (x - centre, x - centre))
    whitening = statistics.whitening(moments.mean, moments.noise, variance)

    zeros = np.zeros((width, len(frequencies)), np.float32)
    head = LinearHead(centre, whitening, zeros, zeros[0], multi_label)
    if classifier.text_head and refinement_steps >= _FEWEST_STEPS_FROM_NAMES:
        kernel = classifier.text_head["kernel"]
        # Sigmoids get each label's base rate. A softmax is better off without the centre's noise.
        bias = head.bias if multi_label else centre @ kernel
        names = dataclasses.replace(head, kernel=np.linalg.solve(whitening, kernel), bias=bias)
        head = from_names(means, names, frequencies, refinement_steps)
    else:
        head = from_data(means, head, frequencies, refinement_steps)
    if refinement_steps:
        head = calibrated(means, head)

    scale = FEATURE_NORM / math.sqrt(variance)
    arrays = {
        "kernel": whitening @ head.kernel / scale,
        "bias": head.bias,
        "centre": centre,
        "scale": np.full(width, scale),
    }
    return {name: value.astype(np.float32) for name, value in arrays.items()}


def model_with_head(task: Task, arrays: Weights) -> Model:
    """Returns the task's model with the head that `fit_head` gave, and cuts it at that layer.

    Features that are maps are normalized in their own shape, and flattened only for the head.
    """
    if LAYER in arrays:
        task.cut_at(*arrays[LAYER].tolist())
    classifier = task.classifier
    centre, scale = (arrays[name].reshape(classifier.feature_shape) for name in ("centre", "scale"))
    normalization = Normalization("l2", offset=centre, scale=scale)
    head = {"head.bias": arrays["bias"], "head.weight": arrays["kernel"]}
    fitted = dataclasses.replace(classifier, normalization=normalization)
    return Model(fitted, classifier.initial_weights() | head)
