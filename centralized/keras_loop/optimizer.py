"""DP-SGD for a Keras model and a training loop of the user's own."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.keras_loop.example_gradients import ExampleGradients, Loss
from filmfed.errors import InputError
from filmfed.models.gradients import Gradients, Tensors
from filmfed.models.own.keras_variables import tf_variable
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import make_plan
from filmfed.privacy.secret import Secret
from filmfed.privacy.settings import NoiseSettings
from filmfed.training.means import PrivateMean


class DPOptimizer:
    """Makes any Keras optimizer private, as TF Privacy's do, and accounts for what it ran.

    Unlike those, it draws its own Poisson batches, divides by their expected size, and shows the
    loss one example at a time, so that no example can change another's gradient.

    Args:
      optimizer: The Keras optimizer that applies the noised mean gradient.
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
        self._plan = make_plan(
            settings, unit="example", population=population, sample_size=batch_size, steps=steps
        )
        self._optimizer = optimizer
        self._chunk_size = physical_batch_size
        self._secret = Secret(settings.noise_seed).branch(
            self._plan.noise_key(), repr(l2_norm_clip)
        )
        noise = self._plan.noise_multiplier
        self._mean = PrivateMean(l2_norm_clip, noise, batch_size, self._secret)
        self._compiled = functools.lru_cache(1)(self._compile)
        self._steps_taken = 0
        self._stepping = threading.Lock()

    @property
    def iterations(self) -> int:
        """The number of steps taken. To resume in a new process, set it to that of the last."""
        return self._steps_taken

    @iterations.setter
    def iterations(self, steps: int) -> None:
        if not self._steps_taken <= steps <= self._plan.steps:
            raise InputError(
                f"iterations can be set from {self._steps_taken} to {self._plan.steps}. "
                "Steps that were taken still count towards ε."
            )
        self._steps_taken = steps

    def minimize(self, loss: Loss, var_list: Sequence[tf.Variable], data: Sequence[Any]) -> None:
        """Takes one step, on a batch that it samples from `data`. Call it outside `tf.function`.

        Args:
          loss: Takes a batch of each array. Pass the same function each time, to trace it once.
          var_list: The variables to train.
          data: Arrays such as `(x, y)`, each with every example.
        """
        if not tf.executing_eagerly():
            raise InputError(
                "Call minimize from a plain Python loop, not in a tf.function or in Model.fit. "
                "A graph would repeat one batch uncounted. minimize compiles the loss itself."
            )
        population = self._plan.population
        if any(len(array) != population for array in data):
            raise InputError(f"Pass all {population} examples: the optimizer samples them.")
        if not var_list:
            raise InputError("var_list is empty. Build the model first, by calling it once.")
        with self._stepping:
            step = self._steps_taken
            if step == self._plan.steps:
                raise InputError(f"The budget was planned for {step} steps, and is spent.")
            totals = self._clipped_totals(loss, var_list, [np.asarray(each) for each in data], step)
            self._steps_taken += 1  # First, so that no failure leaves a release uncounted.
            mean, _ = self._mean.released(totals, tf.constant(step, tf.int64), {})
            self._optimizer.apply_gradients(
                [(mean[str(index)][0], variable) for index, variable in enumerate(var_list)]
            )

    def guarantee(self) -> Guarantee | None:
        """Returns the privacy guarantee of the steps so far, or None if there is no noise."""
        return self._plan.guarantee([self.iterations], seeded=self._secret.is_seeded)

    def _clipped_totals(
        self, loss: Loss, var_list: Sequence[tf.Variable], arrays: list[np.ndarray], step: int
    ) -> Tensors:
        references = tuple(tf_variable(variable).ref() for variable in var_list)
        example = tuple(tf.TensorSpec(array.shape[1:], array.dtype) for array in arrays)
        gradients, clipped_sum = self._compiled(loss, references, example)
        sample = self._plan.sampler.sample(self._secret.generator("batch", step), step)
        totals = {str(index): tf.zeros([1, *v.shape]) for index, v in enumerate(var_list)}
        with gradients.seeded_from(self._secret.generator("layers", step)):
            for start in range(0, len(sample), self._chunk_size):
                chunk = sample[start : start + self._chunk_size]
                part = clipped_sum([array[chunk] for array in arrays])
                totals = tf.nest.map_structure(tf.add, totals, part)
        return totals

    def _compile(
        self, loss: Loss, references: tuple[Any, ...], example: tuple[tf.TensorSpec, ...]
    ) -> tuple[ExampleGradients, Callable[..., Tensors]]:
        variables = {str(index): each.deref() for index, each in enumerate(references)}
        seed = int(self._secret.generator("graph", self._steps_taken).integers(1, 2**31 - 1))
        gradients = ExampleGradients(loss, variables, example, seed)
        chunks = [tf.TensorSpec([None, *part.shape], part.dtype) for part in example]

        @tf.function(autograph=False, input_signature=[chunks])
        def clipped_sum(chunk: list[tf.Tensor]) -> Tensors:
            one_group = {name: value[None] for name, value in gradients(chunk).items()}
            return self._mean.summed(Gradients(tf.zeros([1, 0]), one_group, {}))

        return gradients, clipped_sum
