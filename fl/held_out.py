"""What an evaluator is given: a model, and a split that it was not trained on."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # A run reads and checks its data before TensorFlow loads.
    from filmfed.models.split_scores import SplitScores
    from filmfed.models.weights import Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOut:
    """A validation or test split. A position is the number of an example in it.

    Attributes:
      weights: The model's trained weights, by name.
      labels: [examples], or [examples, classes] of zeros and ones.
      users: The positions of each user's examples, or None if the split has no users.
      predict: From weights and positions to logits, [positions, classes].
      fine_tune: From the positions of some users' examples, and a number of epochs, to the
        weights that each user gets by local SGD from the model.
      num_classes: The number of an example's logits. It sets how many are scored at once.
    """

    weights: "Weights"
    labels: np.ndarray
    users: Sequence[np.ndarray] | None
    predict: Callable[[Mapping[str, Any], np.ndarray], np.ndarray]
    fine_tune: Callable[[Sequence[np.ndarray], int], Iterator["Weights"]]
    num_classes: int = 1

    @functools.cached_property
    def scores(self) -> "SplitScores":
        """The model's standard scores, which never hold all the logits of a large split."""
        from filmfed.models.split_scores import SplitScores  # It is too slow for --help.

        predict = functools.partial(self.predict, self.weights)
        return SplitScores(predict, self.labels, self.num_classes)

    @property
    def logits(self) -> np.ndarray:
        """The model's logits for the whole split, [examples, classes]."""
        return self.scores.logits


Evaluator = Callable[[HeldOut], Mapping[str, Any]]
Metric = Callable[[np.ndarray, np.ndarray], float]  # From labels and logits.
