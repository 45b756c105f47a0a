"""The one-run audit of Steinke, Nasr and Jagielski (2023): from guesses to a lower bound on ε."""

import dataclasses
import math

import numpy as np
from scipy import optimize, special, stats

from filmfed.privacy.guarantee import rounded_up

_SIGNIFICANCE = 0.05
_MOST_GUESSES = 2**20
_LARGEST_EPSILON, _PRECISION = 32.0, 1e-9


def p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float) -> float:
    """Returns a bound on the chance that an (ε, δ)-private run allows `correct` right guesses."""
    right = stats.binom(guesses, special.expit(epsilon))
    shortfalls = np.arange(1, correct + 1)
    nearly = np.cumsum(right.pmf(correct - shortfalls)) / shortfalls
    return float(right.sf(correct - 1) + 2 * canaries * delta * nearly.max(initial=0))


def epsilon_lower_bound(canaries: int, guesses: int, correct: int, delta: float) -> float:
    """Returns the largest ε that `correct` right guesses refute, at 95% confidence."""

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, correct, epsilon, delta) - _SIGNIFICANCE

    if excess(0) > 0:
        return 0.0
    root = optimize.brentq(excess, 0, _LARGEST_EPSILON, xtol=_PRECISION)
    return max(0.0, root - 2 * _PRECISION)


def guesses_needed(epsilon: float, delta: float) -> int | None:
    """Returns about the fewest canaries that refute ε if all are guessed rightly, or None."""
    count = max(1, math.ceil(math.log(_SIGNIFICANCE) / special.log_expit(min(epsilon, 30.0))))
    while count <= _MOST_GUESSES:
        if p_value(count, count, count, epsilon, delta) <= _SIGNIFICANCE:
            return count
        count = math.ceil(count * 1.05)
    return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit:
    """The `audit` object of `result.json`.

    Attributes:
      verdict: "violated", "consistent", or "inconclusive" if no guesses could have refuted ε.
      most_showable: The bound that perfect guesses would have given.
      guesses_needed: When inconclusive, the canaries and guesses that would have had the power.
    """

    verdict: str
    stated_epsilon: float
    epsilon_lower_bound: float
    most_showable: float
    delta: float
    canaries: int
    guesses: int
    correct: int
    guesses_needed: int | None

    def __str__(self) -> str:
        text = (
            f"Audit: {self.verdict}. ε ≥ {math.floor(1e3 * self.epsilon_lower_bound) / 1e3:g} at "
            f"95% confidence, and the stated ε = {rounded_up(self.stated_epsilon)} "
            f"({self.correct} of {self.guesses} guesses right among {self.canaries} canaries)."
        )
        if self.verdict != "inconclusive":
            return text
        remedy = (
            f"It needs at least {self.guesses_needed} canaries, with as many guesses."
            if self.guesses_needed
            else "No number of canaries can refute this ε at this δ: audit a lower ε or δ."
        )
        return f"{text}\n  Perfect guesses would show only ε ≥ {self.most_showable:.3f}. {remedy}"


def audit(
    scores: np.ndarray, included: np.ndarray, guesses: int, epsilon: float, delta: float
) -> Audit:
    """Returns the verdict on a stated ε and δ, from each canary's score and coin, [canaries].

    It guesses "in" for the highest scores and "out" for the lowest, half of `guesses` each.
    """
    order = np.argsort(scores, kind="stable")
    outs = guesses // 2
    correct = int(np.sum(~included[order[:outs]]) + np.sum(included[order[outs - guesses :]]))
    bound = epsilon_lower_bound(len(scores), guesses, correct, delta)
    best = epsilon_lower_bound(len(scores), guesses, guesses, delta)
    if bound > epsilon:
        verdict = "violated"
    elif best > epsilon:
        verdict = "consistent"
    else:
        verdict = "inconclusive"
    return Audit(
        verdict=verdict,
        stated_epsilon=epsilon,
        epsilon_lower_bound=bound,
        most_showable=best,
        delta=delta,
        canaries=len(scores),
        guesses=guesses,
        correct=correct,
        guesses_needed=guesses_needed(epsilon, delta) if verdict == "inconclusive" else None,
    )
