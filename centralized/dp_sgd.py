"""The DP-SGD step, for one model or for many side by side."""

from collections.abc import Mapping, Sequence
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


class State(NamedTuple):
    """After `step` steps. Weights, and their slots by weight, have a leading axis of models.

    `noise` is the mechanism's memory, which is secret.
    """

    weights: Tensors
    slots: dict[str, Tensors]
    step: int
    noise: Tensors


class Outcome(NamedTuple):
    """`gradient` is the released mean. The rest is over all models, and outside ε."""

    gradient: Tensors
    examples: int
    loss: float | None
    non_finite: int


class DpSgd:
    """Samples, clips, sums, adds noise once, and updates. It holds no trainable state.

    Args:
      sampler: Gives the rate at which each model's examples take part.
      sums: A `BatchSums` over the same `mean`.
      mean: Private or plain.
      rule: What to do with the mean.
      secret: For sampling.
    """

    def __init__(
        self,
        sampler: Sampler,
        sums: Summing,
        mean: Mean,
        rule: UpdateRule,
        secret: Secret,
    ) -> None:
        self._sampler, self._sums, self._mean, self._rule = sampler, sums, mean, rule
        self._secret = secret
        self._update = FlatFunction(None, self._noise_and_update)  # XLA cannot call for noise.

    def step(
        self, state: State, members: Sequence[np.ndarray], stream: int = 0
    ) -> tuple[State, Outcome]:
        """`members` has each model's own examples. Each set of models needs its own `stream`."""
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
        self,
        weights: Tensors,
        slots: dict[str, Tensors],
        noise: Tensors,
        totals: Tensors,
        counters: tf.Tensor,
    ) -> tuple[Tensors, dict[str, Tensors], Tensors, Tensors]:
        gradient, noise = self._mean.released(totals, counters[0], noise)
        step, weights, slots = tf.cast(counters[1], tf.float32), dict(weights), dict(slots)
        for name, value in gradient.items():
            weights[name], slots[name] = self._rule.apply(weights[name], slots[name], value, step)
        return weights, slots, noise, gradient

    def start(self, weights: Mapping[str, Any], models: int = 1) -> State:
        """Every model begins at `weights`."""
        stacked = {name: tf.repeat(value[None], models, 0) for name, value in weights.items()}
        slots = {
            name: {slot: tf.zeros_like(value) for slot in self._rule.slots()}
            for name, value in stacked.items()
        }
        return State(stacked, slots, 0, self._mean.initial_noise(Layout(stacked).size))

    def models(self, state: State) -> list[Weights]:
        """The weights that each model predicts with."""
        stacked = {
            name: self._rule.estimate(value, state.slots[name]).numpy()
            for name, value in state.weights.items()
        }
        return [dict(zip(stacked, own, strict=True)) for own in zip(*stacked.values(), strict=True)]


def state_to_arrays(state: State) -> Weights:
    arrays = {f"weights/{name}": value.numpy() for name, value in state.weights.items()}
    for name, slots in state.slots.items():
        arrays |= {f"{slot}/{name}": value.numpy() for slot, value in slots.items()}
    return arrays


def state_from_arrays(like: State, arrays: Mapping[str, np.ndarray], step: int) -> State:
    weights = {name: tf.constant(arrays[f"weights/{name}"]) for name in like.weights}
    slots = {
        name: {slot: tf.constant(arrays[f"{slot}/{name}"]) for slot in own}
        for name, own in like.slots.items()
    }
    noise = {name: tf.constant(arrays.get(name, start)) for name, start in like.noise.items()}
    return State(weights, slots, step, noise)
