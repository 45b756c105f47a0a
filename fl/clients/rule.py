"""What a client does with its gradients, and what it sends."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from filmfed.backend import tf
from filmfed.keys import key_of
from filmfed.models.gradients import Gradients, Tensors

Slots = dict[str, Tensors]
UPDATE = "update"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RuleSpecs:
    """The names of a rule's slots. A slot holds one tensor for each weight, and starts at zero.

    Attributes:
      memory: What a client remembers during a round, such as momentum.
      kept: What a client keeps between its rounds. It is private, and is stored owner-only.
      sent: What a client sends beside its update. The whole message is clipped as one vector.
      shared: What the server keeps, and sends to every client.
    """

    memory: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    sent: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()


class Broadcast(NamedTuple):
    """What the server sends to every client. Nothing in it has an axis of clients.

    Attributes:
      weights: The round's model.
      shared: The slots of `RuleSpecs.shared`.
      round_index: The rounds before this one, as a float32.
      for_aggregator: What the engine needs for the sum, such as the clip. It is not for the rule.
    """

    weights: Tensors
    shared: Slots
    round_index: tf.Tensor
    for_aggregator: list[tf.Tensor]


class Client(NamedTuple):
    """Several clients in mid-round. Every tensor has a leading axis of clients.

    Attributes:
      update: What each has added to the round's weights so far.
      memory: The slots of `RuleSpecs.memory`.
      kept: The slots of `RuleSpecs.kept`, as they were when the round began.
      steps: [clients], the local steps that each takes in this round.
      id: [clients], a 63-bit hash of each one's id, as an int64. A graph that XLA compiles has no
        strings. `is_among` compares it with ids.
    """

    update: Tensors
    memory: Slots
    kept: Slots
    steps: tf.Tensor
    id: tf.Tensor

    def is_among(self, ids: Iterable[str]) -> tf.Tensor:
        """Returns [clients] of booleans, which say whether each client has one of these ids."""
        names = [ids] if isinstance(ids, str) else ids
        hashes = tf.constant([key_of(str(name)) for name in names], tf.int64)
        return tf.reduce_any(self.id[:, None] == hashes, 1)


class MeanGradient(Mapping[str, tf.Tensor]):
    """Maps each weight's name to the gradient of each client's mean loss, [clients, ...].

    Each tensor is clipped to `clipnorm`, unless that is 0.
    """

    def __init__(self, gradients: Gradients, examples: tf.Tensor, clipnorm: float) -> None:
        share = 1 / tf.maximum(examples, 1)
        self._gradients = gradients
        self._factors = dict.fromkeys(gradients.errors, share)
        if clipnorm:
            for name, norm in gradients.group_norms().items():
                self._factors[name] = share * clipnorm / tf.maximum(norm * share, clipnorm)

    def times(self, factor: float | tf.Tensor) -> Tensors:
        """Returns all the gradients times `factor`, faster than multiplying each would."""
        factors = {name: factor * own for name, own in self._factors.items()}
        return self._gradients.scaled(factors).summed()

    @functools.cached_property
    def _tensors(self) -> Tensors:
        return self.times(1.0)

    def __getitem__(self, name: str) -> tf.Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._factors)

    def __len__(self) -> int:
        return len(self._factors)


class ClientRule(abc.ABC):
    """A client's algorithm. It does not know how clients are batched.

    Its methods are traced into TensorFlow graphs. They must treat each client alone, keep no state
    of their own, and draw no random numbers. The engine clips whatever they send, so ε does not
    depend on the rule.
    """

    specs = RuleSpecs()

    @abc.abstractmethod
    def step(
        self, gradient: MeanGradient, client: Client, broadcast: Broadcast
    ) -> tuple[Tensors, Slots]:
        """Takes one local step. Returns the change in each weight, and the next memory."""

    def finish(self, client: Client, broadcast: Broadcast) -> Slots:
        """Returns the message after the last step: "update" and the slots of `specs.sent`."""
        return {UPDATE: client.update}

    def next_kept(self, client: Client, clipped: Slots, broadcast: Broadcast) -> Slots:
        """Returns what each client keeps for its next round, given its clipped message."""
        return client.kept

    def next_shared(self, shared: Slots, released: Slots, share: float) -> Slots:
        """Returns the server's next shared slots. It runs on the server, after the noise.

        `released` is the noised mean of the messages, with no axis of clients, and `share` is the
        expected fraction of all clients that took part.
        """
        return shared
