"""The closed-form head: a linear discriminant on whitened features, and its refinement.

Three means give the features' centre, a whitening, and a direction for each class. Each step of
refinement is one more mean, of gradients in the whitened space. The last mean calibrates.
"""

import dataclasses
import functools
import math

import numpy as np
from scipy import special

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Split
from filmfed.models.classifier import FEATURE_NORM, Model, Normalization
from filmfed.models.weights import Weights
from filmfed.spec.methods import MOST_CLOSED_FORM_FEATURES, ClosedFormSpec
from filmfed.training.closed_form import calibration, layer_vote, statistics
from filmfed.training.closed_form.means import Noisy, PrivateMeans
from filmfed.training.task import Task

LAYER = "layer"
_MOMENTUM = 0.5
# Both are in units of the norm of the discriminant, and were chosen on held-out users.
_FIRST_HEAD_NORM = 0.8
_STEP_LENGTH = 0.24


@dataclasses.dataclass(frozen=True)
class _Head:
    """A linear head whose kernel acts on centred and whitened features."""

    centre: np.ndarray
    whitening: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    multi_label: bool

    def logits(self, whitened: np.ndarray) -> np.ndarray:
        return whitened @ self.kernel + self.bias

    def whitened(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) @ self.whitening

    def descent_factors(
        self, features: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        whitened = self.whitened(features)
        link = special.expit if self.multi_label else functools.partial(special.softmax, axis=1)
        return whitened, labels - link(self.logits(whitened))

    def confidence_rows(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = self.logits(self.whitened(features))
        return calibration.confidence_rows(logits, labels, self.multi_label)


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
    width = math.prod(task.classifier.feature_shape)
    return chosen | solved(means, width, task.classifier.multi_label, spec.refinement_steps)


def solved(means: PrivateMeans, width: int, multi_label: bool, refinement_steps: int) -> Weights:
    """Returns the arrays of a head on `width` features, after so many steps of refinement."""
    first = means.of_rows(statistics.centre_rows, statistics.CENTRE_CLIP)
    centre = first.mean[:width]
    if refinement_steps:
        centre = statistics.shrunk_to_mean(centre, first.noise)
    frequencies = statistics.label_frequencies(first.mean[width:], first.noise)
    variance = max(1 - float(centre @ centre), 0.05)

    moments = means.of_products(lambda x, _: (x - centre, x - centre))
    whitening = statistics.whitening(moments.mean, moments.noise, variance)

    sums = means.of_products(
        lambda x, y: ((x - centre) @ whitening, y), statistics.by_root_of_count
    )
    kernel, bias = statistics.discriminant(sums.mean, frequencies, multi_label)
    head = _Head(centre, whitening, kernel, bias.astype(np.float32), multi_label)
    if refinement_steps:
        head = _calibrated(means, _refined(means, head, sums, refinement_steps))

    scale = FEATURE_NORM / math.sqrt(variance)
    arrays = {
        "kernel": whitening @ head.kernel / scale,
        "bias": head.bias,
        "centre": centre,
        "scale": np.full(width, scale),
    }
    return {name: value.astype(np.float32) for name, value in arrays.items()}


def _refined(means: PrivateMeans, head: _Head, class_sums: Noisy, steps: int) -> _Head:
    """Steps have a fixed length, so there is no rate to suit to the features or to the noise."""
    step_length = _STEP_LENGTH * float(np.linalg.norm(head.kernel)) / math.sqrt(steps)
    # The more of the class sums is noise, the less sure the first head should be.
    energy = max(float(np.mean(np.square(class_sums.mean))), 1e-30)
    trust = math.sqrt(max(0.02, 1 - class_sums.noise**2 / energy))
    head = dataclasses.replace(head, kernel=_FIRST_HEAD_NORM * trust * head.kernel)
    balance = None if head.multi_label else statistics.by_count_of_class
    velocity = np.zeros_like(head.kernel)
    for _ in range(steps):
        descent = means.of_products(head.descent_factors, balance).mean
        velocity = _MOMENTUM * velocity + step_length * statistics.unit(descent)
        head = dataclasses.replace(head, kernel=head.kernel + velocity)
    return head


def _calibrated(means: PrivateMeans, head: _Head) -> _Head:
    released = means.of_rows(head.confidence_rows, calibration.CLIP)
    scale = calibration.calibrating_scale(released)
    if not released.noise:  # Nothing then keeps the head from learning these examples by heart.
        scale = min(scale, 1)
    return dataclasses.replace(head, kernel=scale * head.kernel, bias=scale * head.bias)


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
