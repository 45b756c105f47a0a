"""The private mean of records that are given as gradients, for DP-SGD and for full-batch sums.

Its result is (Σ clip(gᵢ) + the mechanism's noise) / expected_size.
"""

import functools
from typing import Any, Protocol

from filmfed.backend import tf
from filmfed.devices.placement import products_are_rounded
from filmfed.layout import Layout
from filmfed.models.gradients import Gradients, Tensors, leading
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.queries import MechanismQuery, QueryState, Sums, mean_query
from filmfed.privacy.secret import Secret

# isort: split
from tensorflow.python.ops.parallel_for.pfor import RegisterPFor, wrap


@RegisterPFor("L2Loss")
def _l2_loss_of_each(call: Any) -> Any:
    """TensorFlow lacks this rule, and without it the query would clip in a slow loop."""
    values = call.stacked_input(0)
    return wrap(tf.reduce_sum(tf.square(values), tf.range(1, tf.rank(values))) / 2, True)


class Mean(Protocol):
    """Turns examples' gradients into one, in two halves so that a batch can come in chunks."""

    clips: bool

    def summed(self, gradients: Gradients) -> Tensors:
        """One chunk's part of each group's total."""

    def initial_noise(self, size: int) -> Tensors:
        """The mechanism's secret state before the first release, for totals of `size` numbers."""

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        """The mean, and the next state. The int64 `draw` numbers seeded noise: use each once."""


class PlainMean:
    """For runs that are not private."""

    clips = False

    def __init__(self, expected_size: float) -> None:
        self._expected_size = expected_size

    def summed(self, gradients: Gradients) -> Tensors:
        return gradients.summed()

    def initial_noise(self, size: int) -> Tensors:
        return {}

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        return {name: total / self._expected_size for name, total in totals.items()}, noise


class PrivateMean:
    """Adding or removing a record moves the total by at most `l2_norm_clip`."""

    clips = True

    def __init__(
        self,
        l2_norm_clip: float,
        noise_multiplier: float,
        expected_size: float,
        secret: Secret,
        mechanism: Mechanism | None = None,
    ) -> None:
        self._clip, self._mechanism = l2_norm_clip, mechanism or Gaussian()

        @functools.cache
        def query(size: int) -> Any:
            noised = MechanismQuery(self._mechanism, size, l2_norm_clip, noise_multiplier, secret)
            return mean_query(noised, expected_size)

        self._query = query

    def summed(self, gradients: Gradients) -> Tensors:
        factors = self._clipping_factors(gradients.example_norms())
        kept = tf.sign(factors)
        errors = {name: _times(value, factors) for name, value in gradients.errors.items()}
        inputs = {name: _times(value, kept) for name, value in gradients.inputs.items()}
        if products_are_rounded():
            errors |= {name: cut_to_tf32(errors[name]) for name in inputs}
            inputs = {name: cut_to_tf32(value) for name, value in inputs.items()}
        return Gradients(gradients.loss, errors, inputs).summed()

    def summed_vectors(self, records: tf.Tensor) -> tf.Tensor:
        """`summed`, from [records, size] to [size]."""
        one_group = Gradients(tf.zeros([1, 0]), {"vector": records[None]}, {})
        return self.summed(one_group)["vector"][0]

    def initial_noise(self, size: int) -> Tensors:
        return {name: tf.constant(x) for name, x in self._mechanism.initial_state(size).items()}

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        layout = Layout(totals)
        query = self._query(layout.size)
        own_state = QueryState(
            tf.constant(self._clip, tf.float32), draw, dict(sorted(noise.items()))
        )
        state = query.initial_global_state()._replace(numerator_state=own_state)
        uncounted = tf.zeros([])
        mean, state, _ = query.get_noised_result(
            Sums(layout.join(totals), uncounted, uncounted), state
        )
        return layout.split(mean), dict(state.numerator_state.noise)

    def _clipping_factors(self, norms: Tensors) -> tf.Tensor:
        """[groups, slots]. Zero for a record whose norm is not finite.

        A record's vector of per-tensor norms is as long as its gradient, so the query scales
        that short vector just as it would the gradient.
        """
        by_slot = tf.stack(list(norms.values()), -1)
        records = tf.reshape(by_slot, [-1, len(norms)])
        finite = tf.math.is_finite(tf.reduce_sum(tf.square(records), 1, keepdims=True))
        records = tf.where(finite, records, 0.0)
        query, clip = self._query(len(norms)), tf.constant(self._clip, tf.float32)

        def clipped_norms(record: tf.Tensor) -> tf.Tensor:
            return query.preprocess_record(clip, record).vector

        clipped = tf.vectorized_map(clipped_norms, records, fallback_to_while_loop=False)
        factors = tf.math.divide_no_nan(tf.reduce_sum(clipped, 1), tf.reduce_sum(records, 1))
        return tf.reshape(factors, tf.shape(by_slot)[:2])


def _times(values: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Here, 0 × NaN is 0."""
    return tf.math.multiply_no_nan(values, leading(factors, values))


def cut_to_tf32(values: tf.Tensor) -> tf.Tensor:
    """Rounds toward zero to TensorFloat-32, whose products are exact.

    Tensor cores would round a clipped gradient's factors to the nearest, and so past the clip.
    """
    return tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(values, tf.int32), -(2**13)), tf.float32)
