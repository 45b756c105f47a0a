"""The DP-SGD step, for one model or for many side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.batch_sums import Summing
from filmfed.centralized.update_rules import UpdateRule
from filmfed.devices.flat_function import FlatFunction
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.models.weights import Weights
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.training.means import Mean

Slots = dict[str, Tensors]
Updated = tuple[Tensors, Slots, Tensors, Tensors]  # The weights, slots, noise and mean gradient.


class State(NamedTuple):
    """The state after `step` steps. Weights and the optimizer's slots are [models, ...].

    `noise` is the state of correlated noise, which is secret.
    """

    weights: Tensors
    slots: Slots
    step: int
    noise: Tensors


class Outcome(NamedTuple):
    """A step's released mean `gradient`, and metrics over all models, which ε does not cover."""

    gradient: Tensors
    examples: int
    loss: float | None
    non_finite: int


class DpSgd:
    """Samples, clips, sums, adds noise once, and updates. It holds no trainable state.

    Args:
      sampler: Draws each model's batch from its own examples.
      sums: Sums a batch's gradients, which it clips through the same `mean`.
      mean: Adds any noise, and divides by the expected batch size.
      rule: Updates the weights with that mean.
      secret: The source of the sampling.
      update: Another engine's way to apply `mean` and `rule`, in place of `_noise_and_update`.
    """

    def __init__(
        self,
        sampler: Sampler,
        sums: Summing,
        mean: Mean,
        rule: UpdateRule,
        secret: Secret,
        update: Callable[..., Updated] | None = None,
    ) -> None:
        self._sampler, self._sums, self._mean, self._rule = sampler, sums, mean, rule
        self._secret = secret
        # XLA cannot call for noise.
        self._update = FlatFunction(None, update or self._noise_and_update)

    def step(
        self, state: State, members: Sequence[np.ndarray], stream: int = 0
    ) -> tuple[State, Outcome]:
        """Returns the next state and the outcome. `members` has each model's example positions.

        Each set of models that shares this object needs its own `stream` of noise and samples.
        """
        draw = (stream << 32) + state.step
        rng = self._secret.generator("batch", draw)
        samples = [self._sample(own, rng, state.step) for own in members]
        sums = self._sums(state.weights, samples, state.step)
        counters = np.array([draw, state.step + 1], np.int64)
        weights, slots, noise, gradient = self._update(
            state.weights, state.slots, state.noise, sums.totals, counters
        )
        examples = sum(map(len, samples))
        loss = float(sums.loss) / examples if examples else None
        outcome = Outcome(gradient, examples, loss, int(sums.non_finite))
        return State(weights, slots, state.step + 1, noise), outcome

    def _sample(self, own: np.ndarray, rng: np.random.Generator, step: int) -> np.ndarray:
        sampler = self._sampler
        if len(own) != sampler.population:
            sampler = sampler.over(len(own))
        return own[sampler.sample(rng, step)] if len(own) else own

    def _noise_and_update(
        self, weights: Tensors, slots: Slots, noise: Tensors, totals: Tensors, counters: tf.Tensor
    ) -> Updated:
        gradient, noise = self._mean.released(totals, counters[0], noise)
        step, weights, slots = tf.cast(counters[1], tf.float32), dict(weights), dict(slots)
        for name, value in gradient.items():
            weights[name], slots[name] = self._rule.apply(weights[name], slots[name], value, step)
        return weights, slots, noise, gradient

    def start(self, weights: Mapping[str, Any], models: int = 1) -> State:
        """Returns the first state of so many models, which all begin at `weights`."""
        stacked = {name: tf.repeat(value[None], models, 0) for name, value in weights.items()}
        slots = {
            name: {slot: tf.zeros_like(value) for slot in self._rule.slots()}
            for name, value in stacked.items()
        }
        return State(stacked, slots, 0, self._mean.initial_noise(Layout(stacked).size))

    def models(self, state: State) -> list[Weights]:
        """Returns the weights that each model predicts with."""
        stacked = {
            name: self._rule.estimate(value, state.slots[name]).numpy()
            for name, value in state.weights.items()
        }
        return [dict(zip(stacked, own, strict=True)) for own in zip(*stacked.values(), strict=True)]
