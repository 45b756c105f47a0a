"""The choice of a backbone's layer, by one private mean of votes.

A voter sees in which layer its own examples of one class lie closest together. That measure is the
centred kernel alignment of Cortes et al. (2012), and it needs no model.
"""

from collections.abc import Sequence

import numpy as np

from filmfed.models.backbones.stages import Layer
from filmfed.training.closed_form.means import Noisy
from filmfed.training.closed_form.statistics import unit

_MOST_EXAMPLES = 128
_LEAD_OF_USUAL_LAYER = 2.0  # In standard deviations of the noise.
_ROUNDING = 1e-4


def vote(layers: Sequence[Layer], features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns one voter's preferences, [layers], of norm 1, or zeros if it has none.

    Args:
      layers: The candidates.
      features: Its examples' features in all of them, [examples, features].
      labels: [examples, classes].
    """
    features, labels = features[:_MOST_EXAMPLES], labels[:_MOST_EXAMPLES]
    pairs = np.triu_indices(len(labels), 1)
    if len(labels) < 3:
        return np.zeros(len(layers))

    def similarities(vectors: np.ndarray) -> np.ndarray:
        of_pairs = (vectors @ vectors.T)[pairs]
        return _direction(of_pairs - of_pairs.mean())

    shares_a_label = similarities(labels)
    alignments = np.empty(len(layers))
    for index, layer in enumerate(layers):
        own = unit(features[:, layer.columns], axis=1)
        alignments[index] = similarities(unit(own - own.mean(0), axis=1)) @ shares_a_label
    return _direction(alignments - alignments.mean())


def _direction(values: np.ndarray) -> np.ndarray:
    return unit(values) if np.linalg.norm(values) > _ROUNDING else np.zeros_like(values)


def elected(layers: Sequence[Layer], votes: Noisy) -> Layer:
    """Returns the usual layer, unless another beats it by more than the noise would explain."""
    lead = _LEAD_OF_USUAL_LAYER * votes.noise + _ROUNDING
    scores = votes.mean + lead * np.array([layer.is_usual for layer in layers])
    return layers[int(scores.argmax())]
