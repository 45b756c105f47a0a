"""DP-SGD for a Keras model and a training loop of the user's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.mechanism import PrivateMean
from filmfed.errors import InputError
from filmfed.models.gradients import Gradients, Tensors
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import make_plan
from filmfed.privacy.samplers import PoissonSampler
from filmfed.privacy.secret import Secret
from filmfed.privacy.settings import NoiseSettings

Loss = Callable[..., tf.Tensor]


class DPOptimizer:
    """Makes any Keras optimizer private, as TF Privacy's do, and accounts for what it ran.

    Unlike those, it draws its own Poisson batches, divides by their expected size, and shows the
    loss one example at a time, so that no example can change another's gradient.

    Args:
      optimizer: Gets the noised mean gradient.
      population: The number of examples, which is public.
      batch_size: The expected size of a batch.
      steps: How many times `minimize` may be called.
      l2_norm_clip: The bound on the norm of an example's gradient.
      physical_batch_size: The most gradients to hold at once.
      **budget: `epsilon` or `noise_multiplier`; and `delta`, `accountant` and `noise_seed`.
    """

    def __init__(
        self,
        optimizer: Any,
        *,
        population: int,
        batch_size: int,
        steps: int,
        l2_norm_clip: float = 1.0,
        physical_batch_size: int = 32,
        **budget: Any,
    ) -> None:
        settings = NoiseSettings(**budget)
        if not settings.clips:
            raise InputError("Without privacy, use the Keras optimizer itself.")
        if not 0 < batch_size <= population:
            raise InputError(f"batch_size must be from 1 to the population, {population}.")
        if min(steps, l2_norm_clip, physical_batch_size) <= 0:
            raise InputError("steps, l2_norm_clip and physical_batch_size must be positive.")
        sampler = PoissonSampler(population, batch_size)
        self._plan = make_plan(settings, unit="example", sampler=sampler, steps=steps)
        self._optimizer, self._chunk_size = optimizer, physical_batch_size
        self._secret = Secret(settings.noise_seed)
        noise = self._plan.noise_multiplier
        self._mean = PrivateMean(l2_norm_clip, noise, batch_size, self._secret)
        self._compiled = functools.lru_cache(1)(self._compile)
        self.iterations = 0

    def minimize(self, loss: Loss, var_list: Sequence[tf.Variable], data: Sequence[Any]) -> None:
        """One step, on a batch that it samples from `data`.

        Args:
          loss: Takes a batch of each array. Pass the same function each time, to trace it once.
          var_list: What to train.
          data: Arrays such as `(x, y)`, each with every example.
        """
        sampler = self._plan.sampler
        if any(len(array) != sampler.population for array in data):
            raise InputError(f"Pass all {sampler.population} examples: the optimizer samples them.")
        if self.iterations == self._plan.steps:
            raise InputError(f"The budget was planned for {self.iterations} steps, and is spent.")
        sample = sampler.sample(self._secret.generator("batch", self.iterations), self.iterations)
        clipped_sum = self._compiled(loss, tuple(variable.ref() for variable in var_list))
        totals = {str(index): tf.zeros([1, *v.shape]) for index, v in enumerate(var_list)}
        for start in range(0, len(sample), self._chunk_size):
            chunk = sample[start : start + self._chunk_size]
            part = clipped_sum([np.asarray(array)[chunk] for array in data])
            totals = tf.nest.map_structure(tf.add, totals, part)
        mean = self._mean.released(totals, tf.constant(self.iterations, tf.int64))
        self.iterations += 1
        self._optimizer.apply_gradients(
            [(mean[str(index)][0], variable) for index, variable in enumerate(var_list)]
        )

    def guarantee(self) -> Guarantee | None:
        """Of the steps so far. None without noise."""
        return self._plan.guarantee([self.iterations], seeded=self._secret.is_seeded)

    def _compile(self, loss: Loss, references: tuple[Any, ...]) -> Callable[..., Tensors]:
        variables = {str(index): each.deref() for index, each in enumerate(references)}

        def gradient(example: list[tf.Tensor]) -> Tensors:
            with tf.GradientTape() as tape:
                value = tf.reduce_sum(loss(*(part[None] for part in example)))
            _refuse_side_effects(tf.compat.v1.get_default_graph())
            found = tape.gradient(value, variables, unconnected_gradients="zero")
            return {name: tf.convert_to_tensor(each) for name, each in found.items()}

        @tf.function(autograph=False, reduce_retracing=True)
        def clipped_sum(chunk: list[tf.Tensor]) -> Tensors:
            each = tf.vectorized_map(gradient, chunk, warn=False)
            one_group = {name: value[None] for name, value in each.items()}
            return self._mean.summed(Gradients(tf.zeros([1, 0]), one_group, {}))

        return clipped_sum


def _refuse_side_effects(graph: tf.Graph) -> None:
    definition = graph.as_graph_def()
    inner = (node for function in definition.library.function for node in function.node_def)
    if any(node.op.startswith("Assign") for node in (*definition.node, *inner)):
        raise InputError(
            "The loss updates variables, as batch normalization does in training. They would "
            "hold the data without noise. Freeze such layers, or use group normalization."
        )
