"""Training by gradients: DP-Adam and DP-SGD, or their plain forms."""

import functools
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.batch_sums import BatchSums, GradientFunction, Summing
from filmfed.centralized.dp_sgd import DpSgd, Outcome, State
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.update_rules import Adam, Sgd, UpdateRule
from filmfed.devices.feeds.inputs import Inputs
from filmfed.models.classifier import Classifier
from filmfed.models.weights import Weights
from filmfed.runs.checkpoints import Arrays
from filmfed.spec.methods import DescentSpec, StepsSpec
from filmfed.training.loop import Row
from filmfed.training.means import Mean, PlainMean, PrivateMean


class Descent(Learner):
    """Trains by steps of `DpSgd`. A variant overrides `rule`, `gradients` or `clip`.

    Attributes:
      method: The epochs, the batch size and the clip.
      members: The positions from which batches are sampled, in a list of one model.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.spec.method, StepsSpec)
        self.method = job.spec.method
        population = len(job.train)
        self.batch_size = self.method.batch_size_for(population)
        self.steps_per_epoch = self.method.steps_per_epoch(population)
        self.steps = self.noised_steps = self.method.epochs * self.steps_per_epoch
        self.members = [np.arange(population)]

    def rule(self) -> UpdateRule:
        """Returns what is done with the mean gradient."""
        assert isinstance(self.method, DescentSpec)
        optimizer = self.method.optimizer
        if optimizer.name == "adam":
            return Adam(optimizer.learning_rate)
        return Sgd(optimizer.learning_rate, optimizer.momentum)

    def gradients(self) -> GradientFunction:
        """Returns the function that gives the gradients of a batch's examples."""
        return Classifier.gradients

    def clip(self) -> float:
        """Returns the bound on the norm of an example's gradient."""
        assert self.method.clip
        return self.method.clip

    @functools.cached_property
    def mean(self) -> Mean:
        """The mean of a batch's gradients, which clips and adds noise if the run has a plan."""
        if self.plan is None:
            return PlainMean(self.batch_size)
        noise, secret = self.plan.noise_multiplier, self.job.secret.branch("steps")
        return PrivateMean(self.clip(), noise, self.batch_size, secret, self.job.mechanism)

    def sums(self, inputs: Inputs, many_models: bool) -> Summing:
        """Returns what sums gradients over batches of `inputs`, for one model or for many."""
        if self._tf_privacy:
            return functools.partial(self._tf_privacy.sums, inputs)
        return BatchSums(
            self.classifier,
            inputs,
            self.mean,
            self.job.task.placement,
            expected_size=self.batch_size,
            gradients=self.gradients(),
            many_models=many_models,
            physical_batch_size=self.job.task.execution.physical_batch_size,
            seed=self.job.spec.seed,
        )

    def optimizer(self, inputs: Inputs, *, many_models: bool = False) -> DpSgd:
        """Returns the DP-SGD step with this method's settings, over any inputs."""
        sums = self.sums(inputs, many_models)
        update = self._tf_privacy.update if self._tf_privacy else None
        return DpSgd(self.sampler, sums, self.mean, self.rule(), self.job.secret, update)

    @functools.cached_property
    def _tf_privacy(self) -> Any:
        if self.job.task.execution.engine != "tf_privacy":
            return None
        from filmfed.centralized.tf_privacy_engine import TfPrivacyEngine  # It loads tf-keras.

        return TfPrivacyEngine(self.job, self.classifier, self.mean, self.rule())

    @functools.cached_property
    def _optimizer(self) -> DpSgd:
        return self.optimizer(self.inputs)

    @functools.cached_property
    def _state(self) -> State:
        return self._optimizer.start(self.classifier.initial_weights(self.job.spec.seed))

    def advance(self, index: int) -> Row:
        """Takes one step, and returns its metrics."""
        self._state, outcome = self._optimizer.step(self._state, self.members)
        self.observe(outcome)
        return {
            "epoch": round((index + 1) / self.steps_per_epoch, 4),
            "train_loss": outcome.loss,
            "examples": outcome.examples,
            "non_finite": outcome.non_finite,
        }

    def observe(self, outcome: Outcome) -> None:
        """Lets a subclass see each step's outcome."""

    def weights(self) -> Weights:
        """Returns the weights to predict with so far."""
        return self._optimizer.models(self._state)[0]

    def arrays(self) -> Arrays:
        """Returns the weights and the optimizer's slots."""
        arrays = {f"weights/{name}": value.numpy() for name, value in self._state.weights.items()}
        for name, slots in self._state.slots.items():
            arrays |= {f"{slot}/{name}": value.numpy() for slot, value in slots.items()}
        return arrays

    def secrets(self) -> Arrays:
        """Returns the state of correlated noise, if the mechanism has any."""
        if not self.job.mechanism.initial_state(1):
            return {}
        return {name: value.numpy() for name, value in self._state.noise.items()}

    def load(self, arrays: Arrays, step: int) -> None:
        """Restores the weights, the slots and any state of the noise."""
        start = self._state
        weights = {name: tf.constant(arrays[f"weights/{name}"]) for name in start.weights}
        slots = {
            name: {slot: tf.constant(arrays[f"{slot}/{name}"]) for slot in own}
            for name, own in start.slots.items()
        }
        noise = {name: tf.constant(arrays.get(name, first)) for name, first in start.noise.items()}
        self._state = State(weights, slots, step, noise)
