"""Adam over every weight of a network, with batch statistics. Not private."""

import math
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.pretraining.batches import Batches
from filmfed.centralized.pretraining.objectives import Objective
from filmfed.devices.flat_function import FlatFunction
from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.memory import is_out_of_memory
from filmfed.models.backbones.backbone import Architecture, Outline
from filmfed.models.gradients import Tensors
from filmfed.models.ops.layers import Layers
from filmfed.models.weights import Weights
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.spec.run import PretrainSpec
from filmfed.training.loop import Row

# A step of the run is a row of metrics and a chance to stop. An epoch can take hours.
_UPDATES_PER_STEP = 20
_STATISTICS_RATE = 0.1
_BETA_1, _BETA_2, _ADAM_EPSILON = 0.9, 0.999, 1e-8


class Pretrainer:
    """The `Trainer` of a backbone and an objective's head, for `total_steps` steps.

    Weights begin at `start`, and those of the head that it lacks begin at random.
    """

    def __init__(
        self,
        architecture: Architecture,
        objective: Objective,
        start: Weights,
        batches: Batches,
        spec: PretrainSpec,
        placement: Placement,
    ) -> None:
        self._architecture, self._objective, self._batches = architecture, objective, batches
        self._learning_rate = spec.objective.learning_rate
        self._weight_decay = spec.objective.weight_decay
        self.total_steps = math.ceil(batches.count / _UPDATES_PER_STEP)
        head = Outline.of(objective.head, architecture.outline.output_shape)
        specs = architecture.outline.specs | head.specs
        values = head.random_weights(spec.seed) | start
        self._variables = {
            name: tf.Variable(values[name], trainable=weight.role != "statistic")
            for name, weight in specs.items()
        }
        self._trained = [variable for variable in self._variables.values() if variable.trainable]
        self._updates_done = tf.Variable(0, dtype=tf.int64)
        self._moments = [[tf.Variable(tf.zeros_like(w)) for _ in range(2)] for w in self._trained]
        # Two programs, so that the one that may run out of memory updates no variable. XLA takes
        # over the buffers of those, and a failure would free them twice and abort the process.
        self._gradients = FlatFunction(placement, self._loss_and_gradients, trains=True)
        self._apply = FlatFunction(placement, self._apply_gradients, trains=True)

    def _update(self, inputs: Any, labels: np.ndarray) -> tf.Tensor:
        loss, gradients, statistics = self._gradients(inputs, labels)
        self._apply(gradients, statistics)
        return loss

    def _loss_and_gradients(
        self, inputs: Any, labels: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor], Tensors]:
        """Returns a batch's loss, its gradients, and its batch normalization statistics."""
        statistics: Tensors = {}
        pixels = self._batches.pixels(inputs) / 255
        with tf.GradientTape() as tape:
            layers = Layers(None, self._variables, batch_statistics=statistics)
            features = self._architecture(layers, pixels)
            loss = self._objective.loss(self._objective.head(layers, features), labels)
        return loss, tape.gradient(loss, self._trained, unconnected_gradients="zero"), statistics

    def _apply_gradients(self, gradients: list[tf.Tensor], statistics: Tensors) -> None:
        done = tf.cast(self._updates_done.assign_add(1), tf.float32)
        self._descend(gradients, done)
        # A plain mean at first, so that a short run does not keep the starting statistics.
        rate = tf.maximum(1 / done, _STATISTICS_RATE)
        for name, value in statistics.items():
            self._variables[name].assign_add(rate * (value - self._variables[name]))

    def _descend(self, gradients: list[tf.Tensor], done: tf.Tensor) -> None:
        """Takes a step of Adam, whose learning rate decays as a cosine."""
        rate = self._learning_rate * (1 + tf.cos(math.pi * (done - 1) / self._batches.count)) / 2
        for weight, moments, gradient in zip(self._trained, self._moments, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=moments[0].handle,
                v=moments[1].handle,
                beta1_power=_BETA_1**done,
                beta2_power=_BETA_2**done,
                lr=rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=_ADAM_EPSILON,
                grad=gradient + self._weight_decay * weight,
            )

    def step(self, index: int) -> Row:
        """Updates the weights on the next few batches, and returns their metrics."""
        numbers = range(self._batches.count)[index * _UPDATES_PER_STEP :][:_UPDATES_PER_STEP]
        batches = self._batches.read(numbers)
        try:
            loss = float(np.mean([self._update(*batch) for batch in batches]))
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                "A batch does not fit in memory. Lower --batch_size, --image_size or --width."
            ) from None
        if not math.isfinite(loss):
            raise InputError("The loss is no longer finite. Lower --learning_rate.")
        return {
            "epochs_done": round(numbers.stop / self._batches.per_epoch, 4),
            "images": len(numbers) * self._batches.size,
            "train_loss": loss,
        }

    def weights(self) -> Weights:
        """Returns the weights and running statistics of the backbone and the head."""
        return {name: variable.numpy() for name, variable in self._variables.items()}

    def _whole_state(self) -> dict[str, tf.Variable]:
        moments = enumerate([self._updates_done, *tf.nest.flatten(self._moments)])
        return self._variables | {f"optimizer/{index}": variable for index, variable in moments}

    def state(self) -> tuple[Arrays, Arrays]:
        """Returns the weights and Adam's state, and no secrets."""
        return {name: variable.numpy() for name, variable in self._whole_state().items()}, {}

    def restore(self, checkpoint: Checkpoint) -> None:
        """Restores the weights and Adam's state."""
        for name, variable in self._whole_state().items():
            variable.assign(checkpoint.arrays[name])
