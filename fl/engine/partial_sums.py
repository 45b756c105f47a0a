"""Sums of some clients' clipped messages, which add up to a round's. They never see the noise."""

import abc
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from filmfed.backend import tf
from filmfed.devices.placement import products_are_rounded
from filmfed.fl.engine.clipping import ClientTotals, Clipping
from filmfed.layout import Layout
from filmfed.models.gradients import Tensors, leading
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.queries import summand_spec


class PartialSum(NamedTuple):
    """The sum over some clients. `sums` is a nest of tensors, as its `Summation` defines."""

    sums: Any
    client_totals: ClientTotals


class Summation(abc.ABC):
    """The clients' half of an aggregation.

    Attributes:
      compiles: Whether XLA may compile it, and its sums are all float32.
    """

    compiles = True

    def clip(self, for_aggregator: list[tf.Tensor]) -> tf.Tensor | None:
        """Returns the bound on the norm of a message, or None if there is none."""
        return None

    @abc.abstractmethod
    def zeros(self) -> Any:
        """Returns the `sums` of no clients."""

    @abc.abstractmethod
    def sums(
        self,
        messages: Tensors,
        clipping: Clipping,
        examples: tf.Tensor,
        keys: tf.Tensor,
        for_aggregator: list[tf.Tensor],
    ) -> Any:
        """Returns the sum of `messages`, [clients, ...], each scaled by its `clipping`.

        `examples` and `keys` are those of the `Participants`, and `for_aggregator` is that of the
        `Broadcast`.
        """

    def add_sums(self, left: Any, right: Any) -> Any:
        """Returns the `sums` of two sets of clients together."""
        return tf.nest.map_structure(tf.add, left, right)

    def zero(self) -> PartialSum:
        """Returns the partial sum of no clients."""
        return PartialSum(self.zeros(), ClientTotals(*[tf.zeros([])] * len(ClientTotals._fields)))

    def add(self, left: PartialSum, right: PartialSum) -> PartialSum:
        """Returns the partial sum of two sets of clients together."""
        client_totals = ClientTotals(*map(tf.add, left.client_totals, right.client_totals))
        return PartialSum(self.add_sums(left.sums, right.sums), client_totals)

    def merged(self, totals: Iterable[PartialSum]) -> PartialSum:
        """Returns the total of partial sums, added in order so that it repeats bit for bit."""
        remaining = iter(totals)
        first = next(remaining, None)
        return self.zero() if first is None else functools.reduce(self.add, remaining, first)


@dataclasses.dataclass(frozen=True)
class WeightedSum(Summation):
    """The sum without privacy: nothing is clipped, and clients are weighted by examples."""

    message: Layout

    def zeros(self) -> Tensors:
        """Returns a message of zeros."""
        return self.message.zeros()

    def sums(
        self, messages: Tensors, clipping: Clipping, examples: tf.Tensor, *_: Any, **__: Any
    ) -> Tensors:
        """Returns the sum of each message times its client's number of examples."""
        return _scaled_sum(messages, clipping.scales * examples, clipping.all_finite)


@dataclasses.dataclass(frozen=True)
class ClippedSum(Summation):
    """The sum in which every client has the same weight, and a norm of at most the clip."""

    message: Layout

    def clip(self, for_aggregator: list[tf.Tensor]) -> tf.Tensor:
        """Returns the clip that the server broadcast."""
        return for_aggregator[0]

    def zeros(self) -> Any:
        """Returns a message of zeros."""
        return self.message.zeros()

    def sums(self, messages: Tensors, clipping: Clipping, *_: Any, **__: Any) -> Any:
        """Returns the sum of the clipped messages."""
        return _scaled_sum(messages, clipping.scales, clipping.all_finite)


@dataclasses.dataclass(frozen=True)
class TransformedSum(ClippedSum):
    """The sum in which each clipped message first goes through the mechanism's `at_client`."""

    mechanism: Mechanism
    noise_multiplier: float

    compiles = False

    @functools.cached_property
    def _summand(self) -> tf.TensorSpec:
        return summand_spec(self.mechanism, self.message.size, self.noise_multiplier)

    def zeros(self) -> tf.Tensor:
        """Returns zeros in the shape of what a client sends."""
        return tf.zeros(self._summand.shape, self._summand.dtype)

    def sums(
        self,
        messages: Tensors,
        clipping: Clipping,
        examples: tf.Tensor,
        keys: tf.Tensor,
        for_aggregator: list[tf.Tensor],
    ) -> tf.Tensor:
        """Returns the sum of what the clients send, as one vector."""
        rows = self.message.join_rows(messages)
        clip = self.clip(for_aggregator)

        def add_client(total: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
            clipped = tf.math.multiply_no_nan(rows[row], clipping.scales[row])
            sent = self.mechanism.at_client(clipped, keys[row] + 1, clip, self.noise_multiplier)
            return tf.where(examples[row] >= 0, total + tf.cast(sent, total.dtype), total)

        # Over empty rows too, since counting the clients would make the host wait for a GPU.
        return tf.foldl(add_client, tf.range(tf.shape(examples)[0]), self.zeros())


def _scaled_sum(messages: Tensors, factors: tf.Tensor, all_finite: tf.Tensor) -> Tensors:
    def one_by_one() -> Tensors:
        scaled = {n: tf.math.multiply_no_nan(x, leading(factors, x)) for n, x in messages.items()}
        return {n: x[0] if x.shape[0] == 1 else tf.reduce_sum(x, 0) for n, x in scaled.items()}

    def as_products() -> Tensors:
        rows = {n: tf.reshape(x, [-1, x.shape[1:].num_elements()]) for n, x in messages.items()}
        return {n: tf.reshape(factors[None] @ x, messages[n].shape[1:]) for n, x in rows.items()}

    # A product reads each message once. But it would spread a NaN, and tensor cores would round
    # its factors, at times past the clip.
    if products_are_rounded() or factors.shape[0] == 1:
        return one_by_one()
    return tf.cond(all_finite, as_products, one_by_one)
