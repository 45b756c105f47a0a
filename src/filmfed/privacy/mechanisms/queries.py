"""Any `Mechanism` as a query of TF Privacy, which both engines run and TFF aggregates.

TF Privacy's own queries clip, divide and estimate the quantile. TensorFlow has no cryptographic
generator, so a graph calls back into Python for the noise, at the moment of each release.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dp_accounting
import numpy as np

from filmfed.backend import tf
from filmfed.bundled import add_keras_optimizers, import_tf_privacy
from filmfed.errors import InputError
from filmfed.privacy.mechanisms.gaussian import Gaussian, gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism, Release
from filmfed.privacy.secret import Secret

# isort: split
from tensorflow.python.ops import script_ops

tf_privacy = import_tf_privacy()
SMALLEST_CLIP = 1e-12

_callbacks: list[Callable[..., Any]] = []  # TensorFlow holds them weakly.


def tf_privacy_with_optimizers() -> Any:
    """Returns the package of TF Privacy with its Keras optimizers too, which load tf-keras."""
    add_keras_optimizers(tf_privacy)
    return tf_privacy


def _callback(function: Callable[..., Any]) -> Callable[..., list[tf.Tensor]]:
    """`tf.numpy_function` ends with its graph, but TFF keeps only the graph's text."""
    _callbacks.append(function)
    token = script_ops._py_funcs.insert(function)

    def call(arguments: Sequence[Any], results: Sequence[tf.DType]) -> list[tf.Tensor]:
        tensors = [tf.convert_to_tensor(argument) for argument in arguments]
        return tf.raw_ops.PyFunc(input=tensors, token=token, Tout=results)

    return call


class Sums(NamedTuple):
    """The sums over one step's records. Each adds 1 to `clients`, and ±½ to `unclipped`."""

    vector: tf.Tensor
    clients: tf.Tensor
    unclipped: tf.Tensor


class QueryState(NamedTuple):
    """A query's state: the clip norm, the number of releases, and the mechanism's own state."""

    clip: tf.Tensor
    draws: tf.Tensor
    noise: dict[str, tf.Tensor]


def summand_spec(mechanism: Mechanism, size: int, noise_multiplier: float) -> tf.TensorSpec:
    """Returns the shape and type of what a client adds to the sum, for updates of [size].

    The result of `at_client` is summed in float64, in which its integers add up exactly.
    """
    if not mechanism.changes_messages:
        return tf.TensorSpec([size])
    with tf.Graph().as_default():
        key, clip = tf.zeros([2], tf.int64), tf.ones([])
        sent = mechanism.at_client(tf.zeros([size]), key, clip, noise_multiplier)
    return tf.TensorSpec(sent.shape, tf.float64)


class MechanismQuery(tf_privacy.SumAggregationDPQuery):  # type: ignore[name-defined]
    """The noised sum of vectors of `size` numbers, each clipped to `clip`.

    It refuses to add noise more than `steps` times, since the budget is then spent.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        size: int,
        clip: float,
        noise_multiplier: float,
        secret: Secret,
        steps: float = math.inf,
    ) -> None:
        self._mechanism, self._size, self._clip = mechanism, size, clip
        self._noise_multiplier = multiplier = float(noise_multiplier)
        self._clipping = tf_privacy.GaussianSumQuery(clip, stddev=0.0)
        names = sorted(mechanism.initial_state(1))
        seed = secret.noise_seed()

        def release(
            total: np.ndarray, clients: float, clip: float, draws: int, *arrays: np.ndarray
        ) -> list[np.ndarray]:
            if multiplier and draws >= steps:
                raise InputError(f"The budget was planned for {steps} rounds, and is spent.")
            this = Release(
                int(draws), float(clip), multiplier, int(clients), Secret.for_noise(seed)
            )
            noised, state = mechanism.release(total, this, dict(zip(names, arrays, strict=True)))
            # Adding in float64 and rounding once hides the gaps between the noise's values.
            return [np.asarray(noised, np.float32), *(state[name] for name in names)]

        self._release = _callback(release)

    def initial_global_state(self) -> QueryState:
        """Returns the state before the first release."""
        noise = collections.OrderedDict()
        for name, array in sorted(self._mechanism.initial_state(self._size).items()):
            # Zeros stay out of the graph's text, which cannot hold more than 2 GB.
            noise[name] = tf.constant(array) if array.any() else tf.zeros(array.shape, array.dtype)
            if array.shape[:1] == (0,):
                growing = [None, *array.shape[1:]]
                noise[name] = tf.compat.v1.placeholder_with_default(noise[name], growing)
        return QueryState(tf.constant(self._clip, tf.float32), tf.constant(0, tf.int64), noise)

    def derive_sample_params(self, global_state: QueryState) -> tf.Tensor:
        """Returns the clip norm, which is all that a client needs."""
        return global_state.clip

    def initial_sample_state(self, template: Any = None) -> Sums:
        """Returns the sums of no records."""
        summand = summand_spec(self._mechanism, self._size, self._noise_multiplier)
        return Sums(tf.zeros(summand.shape, summand.dtype), tf.zeros([]), tf.zeros([]))

    def preprocess_record(self, params: tf.Tensor, record: tf.Tensor) -> Sums:
        """Returns what one record, [size], adds to the sums under the clip norm `params`."""
        vector = self._clipping.preprocess_record(params, record)
        if self._mechanism.changes_messages:
            key = tf.random.uniform([2], maxval=2**31, dtype=tf.int64)
            sent = self._mechanism.at_client(vector, key, params, self._noise_multiplier)
            vector = tf.cast(sent, tf.float64)
        unclipped = tf.cast(tf.norm(record) <= params, tf.float32) - 0.5
        return Sums(vector, tf.ones([]), unclipped)

    def get_noised_result(self, sample_state: Sums, global_state: QueryState) -> tuple[Any, ...]:
        """Returns the noised sum, [size], the next state, and the event of this release."""
        total, clients, _ = sample_state
        clip, draws, noise = global_state
        if self._noise_multiplier or self._mechanism.changes_messages:
            before = list(noise.values())
            total, *after = self._release(
                [total, clients, clip, draws, *before], [tf.float32, *(x.dtype for x in before)]
            )
            total = tf.ensure_shape(total, [self._size])
            after = [tf.ensure_shape(x, like.shape) for x, like in zip(after, before, strict=True)]
            noise = collections.OrderedDict(zip(noise, after, strict=True))
        # The plan prices the run. This event is only for those who run the query themselves.
        if isinstance(self._mechanism, Gaussian):
            event = gaussian(self._noise_multiplier)
        else:
            event = dp_accounting.UnsupportedDpEvent()
        return total, QueryState(clip, draws + 1, noise), event


class AdaptiveClipQuery(tf_privacy.SumAggregationDPQuery):  # type: ignore[name-defined]
    """Adaptive clipping (Andrew et al., 2021): the clip follows a quantile of the records' norms.

    The count of unclipped records gets noise of standard deviation `count_stddev`.
    """

    def __init__(
        self,
        sum_query: MechanismQuery,
        *,
        quantile: float,
        learning_rate: float,
        count_stddev: float,
        expected_records: float,
        secret: Secret,
    ) -> None:
        self._sum = sum_query
        self._count = MechanismQuery(Gaussian(), 1, 0.5, 2 * count_stddev, secret)
        # It is handed each round's clip, and a count that has its noise already.
        self._estimator = tf_privacy.QuantileEstimatorQuery(
            1.0, quantile, learning_rate, 0.0, expected_records, geometric_update=True
        )

    def initial_global_state(self) -> QueryState:
        """Returns the first state of the query of the sum, which holds the clip norm."""
        return self._sum.initial_global_state()

    def derive_sample_params(self, global_state: QueryState) -> tf.Tensor:
        """Returns the current clip norm."""
        return global_state.clip

    def initial_sample_state(self, template: Any = None) -> Sums:
        """Returns the sums of no records."""
        return self._sum.initial_sample_state(template)

    def preprocess_record(self, params: tf.Tensor, record: tf.Tensor) -> Sums:
        """Returns what one record adds to the sums."""
        return self._sum.preprocess_record(params, record)

    def get_noised_result(self, sample_state: Sums, global_state: QueryState) -> tuple[Any, ...]:
        """Returns the noised sum, a state with the next clip norm, and the event of both."""
        total, state, of_sum = self._sum.get_noised_result(sample_state, global_state)
        counts = sample_state._replace(vector=sample_state.unclipped[None])
        counting = self._count.initial_global_state()._replace(draws=global_state.draws)
        count, _, of_count = self._count.get_noised_result(counts, counting)
        estimate = self._estimator.initial_global_state()._replace(current_estimate=state.clip)
        clip, _, _ = self._estimator.get_noised_result(count[0], estimate)
        # Under updates of zero the estimate falls for ever, until float32 norms underflow.
        state = state._replace(clip=tf.maximum(clip, SMALLEST_CLIP))
        return total, state, dp_accounting.ComposedDpEvent([of_sum, of_count])

    def derive_metrics(self, global_state: QueryState) -> Any:
        """Returns the current clip norm, under "clip"."""
        return collections.OrderedDict(clip=global_state.clip)


def mean_query(sum_query: Any, expected_size: float) -> Any:
    """Returns a query that divides the sum by a sample's expected size. The real one is private."""
    return tf_privacy.NormalizedQuery(sum_query, expected_size)
