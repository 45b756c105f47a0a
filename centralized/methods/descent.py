"""Training by gradients: DP-Adam and DP-SGD, or their plain forms."""

import functools

import numpy as np

from filmfed.centralized.batch_sums import BatchSums, GradientFunction, Summing
from filmfed.centralized.dp_sgd import DpSgd, Outcome, State, state_from_arrays, state_to_arrays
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
    """A variant overrides `rule`, `gradients` or `clip`."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.spec.method, StepsSpec)
        self.method, population = job.spec.method, len(job.train)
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
        return Classifier.gradients

    def clip(self) -> float:
        assert self.method.clip
        return self.method.clip

    @functools.cached_property
    def mean(self) -> Mean:
        if self.plan is None:
            return PlainMean(self.batch_size)
        noise, secret = self.plan.noise_multiplier, self.job.secret.branch("steps")
        return PrivateMean(self.clip(), noise, self.batch_size, secret, self.job.mechanism)

    def sums(self, inputs: Inputs, many_models: bool) -> Summing:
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
        """These settings, over any inputs."""
        job, sums = self.job, self.sums(inputs, many_models)
        return DpSgd(self.sampler, sums, self.mean, self.rule(), job.secret)

    @functools.cached_property
    def _optimizer(self) -> DpSgd:
        return self.optimizer(self.inputs)

    @functools.cached_property
    def _state(self) -> State:
        return self._optimizer.start(self.classifier.initial_weights(self.job.spec.seed))

    def advance(self, index: int) -> Row:
        self._state, outcome = self._optimizer.step(self._state, self.members)
        self.observe(outcome)
        return {
            "epoch": round((index + 1) / self.steps_per_epoch, 4),
            "train_loss": outcome.loss,
            "examples": outcome.examples,
            "non_finite": outcome.non_finite,
        }

    def observe(self, outcome: Outcome) -> None:
        """Called after each step."""

    def weights(self) -> Weights:
        return self._optimizer.models(self._state)[0]

    def arrays(self) -> Arrays:
        return state_to_arrays(self._state)

    def secrets(self) -> Arrays:
        if not self.job.mechanism.initial_state(1):
            return {}
        return {name: value.numpy() for name, value in self._state.noise.items()}

    def load(self, arrays: Arrays, step: int) -> None:
        self._state = state_from_arrays(self._state, arrays, step)
