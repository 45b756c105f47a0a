"""DP-SGLD (Wang et al., 2015): Langevin dynamics whose noise is that of the Gaussian mechanism.

    w ← w − η [(N/B) Σ clip(gᵢ) + w / prior_deviation²] + √η ξ

is DP-SGD at rate ηN and multiplier z = B / (N C √η). The plan fixes z, and the only noise is the
mechanism's. So of η and the clip norm C one is chosen, and the other follows.
"""

import dataclasses
import math
from typing import Any

from filmfed.backend import tf
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.update_rules import UpdateRule
from filmfed.models.gradients import Tensors
from filmfed.spec.methods import LangevinSpec


@dataclasses.dataclass(frozen=True)
class LangevinStep(UpdateRule):
    """Descends the negative log posterior, and averages the iterates after `burn_in` steps."""

    step_size: float
    population: int
    prior_deviation: float
    burn_in: int

    def slots(self) -> tuple[str, ...]:
        """Returns the name of the running average."""
        return ("average",)

    def apply(
        self, weight: tf.Tensor, slots: Tensors, gradient: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """Returns the next iterate and the average so far."""
        weight -= self.step_size * (self.population * gradient + weight / self.prior_deviation**2)
        averaged = tf.maximum(step - self.burn_in, 1)
        return weight, {"average": slots["average"] + (weight - slots["average"]) / averaged}

    def estimate(self, weight: tf.Tensor, slots: Tensors) -> tf.Tensor:
        """Returns the average of the iterates."""
        return slots["average"]


class Langevin(Descent):
    """DP-SGD whose clip, noise and learning rate make it Langevin dynamics."""

    method: LangevinSpec

    @property
    def _clip_times_root_step(self) -> float:
        assert self.plan
        return self.sampler.rate / self.plan.noise_multiplier

    def clip(self) -> float:
        """Returns the clip norm that was given, or the one that the step size implies."""
        if self.method.step_size:
            return self._clip_times_root_step / math.sqrt(self.method.step_size)
        return super().clip()

    def rule(self) -> LangevinStep:
        """Returns the step whose size η makes the mechanism's noise √η."""
        return LangevinStep(
            step_size=(self._clip_times_root_step / self.clip()) ** 2,
            population=self.sampler.population,
            prior_deviation=self.method.posterior.prior_deviation,
            burn_in=self.method.posterior.burn_in_epochs * self.steps_per_epoch,
        )

    def findings(self) -> dict[str, Any]:
        """Returns the step size and the clip norm that were used."""
        return {"langevin": {"step_size": self.rule().step_size, "l2_norm_clip": self.clip()}}
