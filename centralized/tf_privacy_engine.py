"""`--engine=tf_privacy`: TF Privacy's Keras optimizers take the steps, on a Keras model.

An optimizer is shown one example at a time. Given a batch, it would take the Jacobian of all the
losses, which costs the square of the batch size, and in which one NaN spoils every gradient.
"""

from collections.abc import Sequence
from typing import Any

import dp_accounting
import numpy as np

from filmfed.backend import tf
from filmfed.centralized.batch_sums import Sums
from filmfed.centralized.dp_sgd import Slots, Updated
from filmfed.centralized.learner import Job
from filmfed.centralized.update_rules import Adam, Sgd, UpdateRule
from filmfed.devices.feeds.inputs import Inputs
from filmfed.devices.flat_function import FlatFunction
from filmfed.errors import InputError
from filmfed.keys import mix
from filmfed.models.classifier import Classifier
from filmfed.models.gradients import Gradients, Tensors
from filmfed.models.own.keras_variables import tf_variable
from filmfed.models.prediction import physical_batch
from filmfed.models.saving.keras_models import logits_of, trainable_model
from filmfed.privacy.mechanisms.queries import tf_privacy_with_optimizers
from filmfed.spec.methods import DescentSpec
from filmfed.training.means import Mean

tf_privacy = tf_privacy_with_optimizers()


def check_job(job: Job) -> None:
    """Refuses a job that this engine cannot run."""
    method = job.spec.method
    if not isinstance(method, DescentSpec) or method.feedback:
        raise InputError("--engine=tf_privacy runs only --method=dp_sgd. Use --engine=batched.")
    if job.spec.model.mixed_precision and job.classifier.extractor:
        raise InputError(
            "--engine=tf_privacy runs the backbone in float32. Use --engine=batched, or leave out "
            "--mixed_precision."
        )


class _MeanQuery(tf_privacy.SumAggregationDPQuery):  # type: ignore[name-defined]
    """A `Mean` as an optimizer's query, for a batch that takes several calls of the optimizer.

    While its state is empty it only clips, since noise must be added once. When its state holds the
    arguments of `Mean.released`, it releases the mean, and that method's result is its next state.
    """

    def __init__(self, mean: Mean, names: Sequence[str]) -> None:
        self._mean, self._names = mean, names

    def preprocess_record(self, params: Any, record: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns one example's gradient as it joins the sum, with a tensor for each variable."""
        named = {name: x[None, None] for name, x in zip(self._names, record, strict=True)}
        clipped = self._mean.summed(Gradients(tf.zeros([1, 1]), named, {}))
        return [clipped[name][0] for name in self._names]

    def get_noised_result(self, sample_state: list[tf.Tensor], global_state: Any) -> Any:
        """Returns the gradients, the next state, and no usable event: the plan prices the run."""
        if not global_state:
            return sample_state, (), dp_accounting.UnsupportedDpEvent()
        mean, noise = self._mean.released(*global_state)
        pairs = zip(self._names, sample_state, strict=True)
        gradients = [tf.reshape(mean[name], like.shape) for name, like in pairs]
        return gradients, (mean, noise), dp_accounting.UnsupportedDpEvent()


def _optimizer_of(rule: UpdateRule, query: _MeanQuery) -> tuple[Any, dict[str, tuple[str, float]]]:
    """Returns the optimizer, and for each slot of the rule, Keras's name for it and its factor."""
    # The optimizer divides by its number of microbatches, and the query by the expected size.
    shared = {"dp_sum_query": query, "num_microbatches": 1, **vars(rule)}
    if isinstance(rule, Adam):
        slots = {"first": ("m", 1 - rule.beta_1), "second": ("v", 1 - rule.beta_2)}
        return tf_privacy.GenericDPAdamOptimizer(**shared), slots
    assert isinstance(rule, Sgd)
    slots = dict.fromkeys(rule.slots(), ("momentum", -rule.learning_rate))
    return tf_privacy.GenericDPSGDOptimizer(**shared), slots


class TfPrivacyEngine:
    """The `sums` and the `update` of a `DpSgd` over one model.

    Each call sets the Keras variables from the step's state, so both engines keep the same state.

    Args:
      job: It gives the seed of augmentation, and how many examples are read at once.
      classifier: The job's model, with any statistics of the features.
      mean: It clips, adds the noise and divides by the expected batch size.
      rule: `Adam` or `Sgd`, whose settings the optimizer takes.
    """

    def __init__(self, job: Job, classifier: Classifier, mean: Mean, rule: UpdateRule) -> None:
        self._loss, self._seed = classifier.loss, job.spec.seed
        asked = job.task.execution.physical_batch_size
        self._chunk_size = physical_batch(classifier, job.task.placement, asked).size
        self._model, variables = trainable_model(classifier, classifier.initial_weights())
        self._variables = {name: tf_variable(each) for name, each in variables.items()}
        self._optimizer, self._slots = _optimizer_of(rule, _MeanQuery(mean, list(variables)))
        self._optimizer._create_all_weights(list(self._variables.values()))
        totals = {n: tf.TensorSpec([1, *w.shape]) for n, w in classifier.initial_weights().items()}
        batch, number = classifier.batch_spec(), tf.TensorSpec([])
        signature = [Sums(totals, number, number), batch.inputs, batch.labels]
        self._add = FlatFunction(None, self._with_examples, signature)

    def sums(
        self, inputs: Inputs, weights: Tensors, samples: Sequence[np.ndarray], step: int
    ) -> Sums:
        """Returns the sums over the one sample of positions in `inputs`, which may be empty."""
        (sample,) = samples
        for name, variable in self._variables.items():
            _assign(variable, weights[name])
        sums = Sums(tf.nest.map_structure(tf.zeros_like, weights), tf.zeros([]), tf.zeros([]))
        for start in range(0, len(sample), self._chunk_size):
            chunk = sample[start : start + self._chunk_size]
            examples = inputs.read(chunk, np.repeat(mix(self._seed, step), len(chunk)))
            sums = self._add(sums, examples, inputs.split.labels[chunk].astype(np.int32))
        return sums

    def _with_examples(self, sums: Sums, examples: tf.Tensor, labels: tf.Tensor) -> Sums:
        self._optimizer._global_state = ()

        def add(sums: Sums, example: tuple[tf.Tensor, tf.Tensor]) -> Sums:
            x, y = (part[None] for part in example)
            with tf.GradientTape() as tape:
                loss = self._loss(y, logits_of(self._model, x))
            variables = list(self._variables.values())
            clipped = self._optimizer._compute_gradients(loss, variables, tape=tape)
            totals = {
                name: sums.totals[name] + tf.reshape(gradient, sums.totals[name].shape)
                for name, (gradient, _) in zip(self._variables, clipped, strict=True)
            }
            finite = tf.math.is_finite(loss[0])
            lost = tf.cast(~finite, tf.float32)
            return Sums(totals, sums.loss + tf.where(finite, loss[0], 0.0), sums.non_finite + lost)

        return tf.foldl(add, (examples, labels), sums, parallel_iterations=1)

    def update(
        self, weights: Tensors, slots: Slots, noise: Tensors, totals: Tensors, counters: tf.Tensor
    ) -> Updated:
        """Lets the optimizer release the mean of the totals, and apply it. It follows `sums`.

        `counters` has the number of the noise's draw, and that of the step, which counts from 1.
        """
        optimizer = self._optimizer
        kept = [
            (name, ours, optimizer.get_slot(variable, theirs), factor)
            for name, variable in self._variables.items()
            for ours, (theirs, factor) in self._slots.items()
        ]
        for name, ours, slot, factor in kept:
            _assign(slot, factor * slots[name][ours])
        optimizer.iterations.assign(counters[1] - 1)
        optimizer._global_state = totals, counters[0], noise
        # The totals hold every example already, so this call's loss adds nothing.
        optimizer.minimize(lambda: tf.zeros([1]), list(self._variables.values()))
        gradient, noise = optimizer._global_state
        weights = {name: tf.reshape(self._variables[name], w.shape) for name, w in weights.items()}
        slots = {name: {} for name in slots}
        for name, ours, slot, factor in kept:
            slots[name][ours] = tf.reshape(slot / factor, weights[name].shape)
        return weights, slots, noise, gradient


def _assign(variable: tf.Variable, value: tf.Tensor) -> None:
    variable.assign(tf.reshape(value, variable.shape))
