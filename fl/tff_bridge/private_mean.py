"""A plan's mechanism as TFF's differentially private aggregator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.devices.placement import HOST
from filmfed.fl.engine.partial_sums import ClippedSum, PartialSum, TransformedSum
from filmfed.fl.tff_bridge.aggregation import Aggregation, StreamedProcess
from filmfed.fl.tff_bridge.runtime import tff
from filmfed.fl.tff_bridge.values import as_python
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors
from filmfed.privacy.mechanisms.queries import (
    AdaptiveClipQuery,
    MechanismQuery,
    QueryState,
    Sums,
    mean_query,
)
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Arrays
from filmfed.spec.methods import RoundsSpec
from filmfed.spec.plans import adaptive_clip_of, split_noise


def private_mean_factory(
    spec: RoundsSpec, plan: Plan, size: int, secret: Secret, rounds: float = math.inf
) -> Any:
    """Returns a TFF factory for the noised mean of clipped vectors of `size` numbers.

    `spec` gives the clip, `plan` the mechanism, and `secret` the noise. The process refuses to add
    noise more than `rounds` times.
    """
    mechanism, clip = plan.mechanism, spec.clip
    assert clip
    expected = float(plan.sample_size) * (1 - spec.mechanism.client_dropout)
    if adaptive := adaptive_clip_of(spec, plan):
        update_noise, count_stddev = split_noise(adaptive, plan)
        query = AdaptiveClipQuery(
            MechanismQuery(mechanism, size, clip, update_noise, secret.branch("sum"), rounds),
            quantile=adaptive.quantile,
            learning_rate=adaptive.learning_rate,
            count_stddev=count_stddev,
            expected_records=expected,
            secret=secret.branch("count"),
        )
    else:
        query = MechanismQuery(mechanism, size, clip, plan.noise_multiplier, secret, rounds)
    return tff.aggregators.DifferentiallyPrivateFactory(mean_query(query, expected))


class PrivateMean(Aggregation):
    """The server's half of the private mean. The engine does the clipping and the sum."""

    def __init__(self, spec: RoundsSpec, plan: Plan, message: Layout, secret: Secret) -> None:
        self._message, self._mechanism = message, plan.mechanism
        self.summation = ClippedSum(message)
        if plan.mechanism.changes_messages:
            self.summation = TransformedSum(message, plan.mechanism, plan.noise_multiplier)
        self.factory = private_mean_factory(spec, plan, message.size, secret)
        self._process = process = StreamedProcess(self.factory, tf.TensorSpec([message.size]))
        paths: QueryState = as_python(process.state, process.state_type).query_state.numerator_state
        self.holds_noise = bool(paths.noise)
        self._clip = paths.clip
        named = {"clip": paths.clip, "draws": paths.draws, **dict(paths.noise)}
        # These names are our own, so that composing the query in another way does not change them.
        self.paths = {f"mechanism/{name}": path for name, path in named.items()}

    def broadcast(self) -> list[tf.Tensor]:
        """Returns the coming round's clip."""
        return [self._process.state[self._clip]]

    def abandons(self, clients: int) -> bool:
        """Returns whether the mechanism refuses so few clients."""
        return self._mechanism.abandons(clients)

    def release(self, total: PartialSum) -> Tensors:
        """Returns the noised sum over the expected cohort size, and advances the mechanism."""
        with tf.device(HOST):
            vector = tf.constant(self._message.join_arrays(total.sums))
            sums = Sums(vector, total.client_totals.clients, total.client_totals.unclipped)
            (mean,) = self._process.release(list(sums))
            return tf.nest.map_structure(tf.constant, self._message.split_array(np.asarray(mean)))

    def state(self) -> Arrays:
        """Returns the clip, the count of releases, and the mechanism's own state."""
        return {name: self._process.state[path].numpy() for name, path in self.paths.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads those of the arrays of `state` that are present."""
        for name, path in self.paths.items():
            if name in arrays:
                self._process.state[path] = tf.constant(arrays[name])
