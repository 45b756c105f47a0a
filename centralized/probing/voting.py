"""Confident GNMax (Papernot et al., 2018), with its data-independent cost.

An example reaches one teacher, which has one vote per query. So it moves the largest count by at
most 1, and the vector of counts by at most √2.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from filmfed.privacy.secret import Secret

NO_ANSWER = -1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfidentGnMax:
    """Checks up to `queries` vote counts against `threshold`, and answers up to `answers`.

    Attributes:
      queries: The number of checks that ε covers.
      answers: The number of answers that ε covers.
      threshold: The votes that the top class needs for an answer. At 0 there are no checks.
      check_noise: The standard deviation of the noise on the largest count (σ₁).
      vote_noise: The standard deviation of the noise on each count (σ₂).
    """

    queries: int
    answers: int
    threshold: float
    check_noise: float
    vote_noise: float

    def multipliers(self) -> tuple[float, ...]:
        """Returns the multipliers of Gaussians that cost what all answers, and any checks, do."""
        answers = self.vote_noise / math.sqrt(2 * self.answers)
        checks = self.check_noise / math.sqrt(self.queries)
        return (answers, checks) if self.threshold else (answers,)

    def shares(self) -> tuple[float, ...]:
        """Returns the share of the budget that each of `multipliers` takes."""
        precisions = [multiplier**-2 for multiplier in self.multipliers()]
        return tuple(precision / sum(precisions) for precision in precisions)

    def with_multipliers(self, multipliers: Sequence[float]) -> "ConfidentGnMax":
        """Returns the aggregator whose noise has these `multipliers`."""
        return dataclasses.replace(
            self,
            vote_noise=multipliers[0] * math.sqrt(2 * self.answers),
            check_noise=multipliers[1] * math.sqrt(self.queries) if self.threshold else 0.0,
        )

    def labels(self, votes: np.ndarray, secret: Secret) -> np.ndarray:
        """Returns a class or `NO_ANSWER` for each query, from [queries, classes] votes."""
        asked = np.arange(min(len(votes), self.queries))
        if self.threshold:
            noise = self.check_noise * secret.normal("checks", size=len(asked))
            asked = asked[votes[asked].max(1) + noise >= self.threshold]
        answered = asked[: self.answers]
        counts = votes[answered]
        noise = self.vote_noise * secret.normal("answers", size=counts.size)
        noisy = counts + noise.reshape(counts.shape)
        labels = np.full(len(votes), NO_ANSWER)
        labels[answered] = noisy.argmax(1)
        return labels
