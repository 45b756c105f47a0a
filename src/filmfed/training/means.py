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
    """Averages examples' gradients in two stages, so that a batch can come in chunks.

    Attributes:
      clips: Whether it clips, and so needs the gradient of each example apart.
    """

    clips: bool

    def summed(self, gradients: Gradients) -> Tensors:
        """Returns each group's sum over one chunk of examples, [groups, ...] by weight."""

    def initial_noise(self, size: int) -> Tensors:
        """Returns the mechanism's first secret state, for totals of `size` numbers."""

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the mean of a whole batch, and the mechanism's next state.

        Args:
          totals: The sum of `summed` over the batch's chunks.
          draw: An int64 that selects the noise under a noise seed. Use each value once.
          noise: The mechanism's state.
        """


class PlainMean:
    """The sum over the expected batch size, with neither clipping nor noise."""

    clips = False

    def __init__(self, expected_size: float) -> None:
        self._expected_size = expected_size

    def summed(self, gradients: Gradients) -> Tensors:
        """Returns each group's sum of gradients."""
        return gradients.summed()

    def initial_noise(self, size: int) -> Tensors:
        """Returns an empty state, as there is no noise."""
        return {}

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the totals over the expected size, and the state as it was."""
        return {name: total / self._expected_size for name, total in totals.items()}, noise


class PrivateMean:
    """The mean of clipped records, with noise, through a query of TensorFlow Privacy.

    Args:
      l2_norm_clip: The most by which adding or removing a record can move the total.
      noise_multiplier: The scale of the noise on the total, in units of that clip.
      expected_size: The denominator. It is fixed, since a batch's actual size is private.
      secret: The source of the noise.
      mechanism: What draws the noise. The default is independent Gaussian noise.
    """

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
        """Returns each group's sum of clipped gradients. One that is not finite counts as 0."""
        factors = self._clipping_factors(gradients.example_norms())
        kept = tf.sign(factors)
        errors = {name: _times(value, factors) for name, value in gradients.errors.items()}
        inputs = {name: _times(value, kept) for name, value in gradients.inputs.items()}
        if products_are_rounded():
            errors |= {name: _cut_to_tf32(errors[name]) for name in inputs}
            inputs = {name: _cut_to_tf32(value) for name, value in inputs.items()}
        return Gradients(gradients.loss, errors, inputs).summed()

    def summed_vectors(self, records: tf.Tensor) -> tf.Tensor:
        """Returns the sum, [size], of [records, size] vectors after each is clipped."""
        one_group = Gradients(tf.zeros([1, 0]), {"vector": records[None]}, {})
        return self.summed(one_group)["vector"][0]

    def initial_noise(self, size: int) -> Tensors:
        """Returns the mechanism's first secret state."""
        return {name: tf.constant(x) for name, x in self._mechanism.initial_state(size).items()}

    def released(self, totals: Tensors, draw: tf.Tensor, noise: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the noised totals over the expected size, and the mechanism's next state."""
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
        """Returns each record's factor, [groups, slots], which is 0 if its norm is not finite.

        A record's vector of per-tensor norms is as long as its gradient, so the query scales that
        short vector just as it would the gradient.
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
    """Multiplies each record by its factor, where 0 × NaN is 0."""
    return tf.math.multiply_no_nan(values, leading(factors, values))


def _cut_to_tf32(values: tf.Tensor) -> tf.Tensor:
    """Returns the values rounded toward zero to TensorFloat-32, whose products are exact.

    Tensor cores would round a clipped gradient's factors to the nearest, and so past the clip.
    """
    return tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(values, tf.int32), -(2**13)), tf.float32)
