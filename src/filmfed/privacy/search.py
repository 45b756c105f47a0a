"""The privacy cost of a hyperparameter search (Papernot and Steinke, 2022).

The bound needs a random and secret number of trials, independent candidates, scores that are
public or noised, and the release of the winner alone.
"""

import dataclasses
import math

import dp_accounting
import numpy as np
from dp_accounting.dp_event import RepeatAndSelectDpEvent
from scipy import optimize

from filmfed.privacy import accounting
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan

SCORE_SHARE = 0.1  # Of a trial's budget, for its noised score.
_SHAPES = {"logarithmic": 0.0, "geometric": 1.0}
_NOTE = (
    "ε covers a {} number of such trials, {} on average, of which only the best is kept. "
    "The number is secret, so do not publish the running time, which hints at it."
)


@dataclasses.dataclass(frozen=True)
class Search:
    """A search with a random number of trials, whose distribution is geometric or logarithmic."""

    mean_trials: int
    distribution: str

    def draw_count(self, rng: np.random.Generator) -> int:
        """Returns a number of trials, at least 1, drawn from the secret generator `rng`."""
        mean = self.mean_trials
        if self.distribution == "geometric":
            return int(rng.geometric(1 / mean))
        # With p = 1 - exp(-x), the logarithmic distribution has mean (exp(x) - 1) / x.
        x = optimize.brentq(lambda x: math.expm1(x) / x - mean, 1e-9, 50)
        return int(rng.logseries(-math.expm1(-x)))

    def event(self, trial: dp_accounting.DpEvent) -> dp_accounting.DpEvent:
        """Returns the event of the whole search, given that of one trial."""
        return RepeatAndSelectDpEvent(trial, float(self.mean_trials), _SHAPES[self.distribution])

    def calibrated(self, trial: Plan, epsilon: float) -> Plan:
        """Returns the trial's plan, with all noise scaled so that the search costs `epsilon`."""

        def scaled(noise: float) -> Plan:
            full_batch_noise = tuple(
                each * noise / trial.noise_multiplier for each in trial.full_batch_noise
            )
            return dataclasses.replace(
                trial, noise_multiplier=noise, full_batch_noise=full_batch_noise
            )

        def event_at(noise: float) -> dp_accounting.DpEvent:
            return self.event(scaled(noise).event())

        return scaled(accounting.calibrate(event_at, epsilon, trial.delta, "rdp"))

    def guarantee(self, trial: Plan, searches: int) -> Guarantee:
        """Returns the guarantee of `searches` searches, each of trials with this plan.

        A search counts once its winner is written out, even if that file is then lost.
        """
        guarantee = trial.guarantee(
            repeated=lambda event: dp_accounting.SelfComposedDpEvent(self.event(event), searches),
        )
        assert guarantee
        note = _NOTE.format(self.distribution, self.mean_trials)
        return dataclasses.replace(guarantee, tuning_charged=True).noting(note)
