"""`train --audit`: canary gradients go through the run's own sampler, clipping and noise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.batch_sums import Summing, Sums
from filmfed.centralized.dp_sgd import Outcome
from filmfed.centralized.learner import Job
from filmfed.centralized.methods.descent import Descent
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.privacy.auditing.canaries import Canaries
from filmfed.runs.checkpoints import Arrays
from filmfed.training.means import PrivateMean


class AuditedDescent(Descent):
    """DP-SGD with canaries, which follow the real examples and are sampled at the same rate."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.spec.audit
        self._canaries = Canaries(job.spec.audit, job.spec.seed)
        if not job.spec.is_private:
            raise InputError("--audit tests a stated ε, and this run has none. Give --epsilon.")
        self._layout = Layout(
            {name: w[None] for name, w in job.classifier.initial_weights().items()}
        )
        self.members = [np.arange(len(job.train) + len(self._canaries))]

    def sums(self, inputs: Inputs, many_models: bool) -> Summing:
        """Returns what sums the clipped gradients of both the examples and the canaries."""
        real_sums = super().sums(inputs, many_models)
        real = len(inputs)
        layout, mean = self._layout, self.mean
        assert isinstance(mean, PrivateMean)

        @tf.function(
            input_signature=[layout.specs, tf.TensorSpec([None, layout.size])], autograph=False
        )
        def add_clipped(totals: Tensors, canaries: tf.Tensor) -> Tensors:
            return layout.split(layout.join(totals) + mean.summed_vectors(canaries))

        def with_canaries(weights: Tensors, samples: Sequence[np.ndarray], step: int) -> Sums:
            (sample,) = samples
            sums = real_sums(weights, [sample[sample < real]], step)
            for chunk in self._canaries.contributions(sample[sample >= real] - real, layout.size):
                sums = sums._replace(totals=add_clipped(sums.totals, chunk))
            return sums

        return with_canaries

    def observe(self, outcome: Outcome) -> None:
        """Scores the canaries against the step's released gradient."""
        self._canaries.observe(self._layout.join_arrays(outcome.gradient), self.clip())

    def findings(self) -> dict[str, Any]:
        """Returns the audit. It saw only the steps that the model kept, so it tests their ε."""
        assert self.plan
        found = self._canaries.audit(self.plan.epsilon(), self.plan.delta)
        return {"audit": dataclasses.asdict(found)}

    def arrays(self) -> Arrays:
        """Returns the optimizer's arrays and the canaries' state."""
        return super().arrays() | self._canaries.state()

    def load(self, arrays: Arrays, step: int) -> None:
        """Restores the optimizer and the canaries."""
        super().load(arrays, step)
        self._canaries.restore(arrays, self._layout.size)
