"""What a step does with its mean gradient. That is post-processing, and costs no privacy."""

import abc
import dataclasses

from filmfed.backend import tf
from filmfed.models.gradients import Tensors


class UpdateRule(abc.ABC):
    """An optimizer that acts on each coordinate alone, and so serves many models at once."""

    @abc.abstractmethod
    def slots(self) -> tuple[str, ...]:
        """Returns the names of the tensors that it keeps for each weight. They start at zero."""

    @abc.abstractmethod
    def apply(
        self, weight: tf.Tensor, slots: Tensors, gradient: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """Returns a weight and its slots after an update. `step` is a float that counts from 1."""

    def estimate(self, weight: tf.Tensor, slots: Tensors) -> tf.Tensor:
        """Returns the weight to predict with, which by default is the last iterate."""
        return weight


@dataclasses.dataclass(frozen=True)
class Sgd(UpdateRule):
    """Stochastic gradient descent, with heavy-ball momentum unless that is 0."""

    learning_rate: float
    momentum: float = 0.0

    def slots(self) -> tuple[str, ...]:
        """Returns the velocity's name, if there is momentum."""
        return ("velocity",) if self.momentum else ()

    def apply(
        self, weight: tf.Tensor, slots: Tensors, gradient: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """Returns the weight and any velocity after one step."""
        if self.momentum:
            gradient += self.momentum * slots["velocity"]
        return weight - self.learning_rate * gradient, dict.fromkeys(slots, gradient)


@dataclasses.dataclass(frozen=True)
class Adam(UpdateRule):
    """Adam, as in Keras. The moments are kept without their factors of 1 - β, which saves work."""

    learning_rate: float
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    def slots(self) -> tuple[str, ...]:
        """Returns the names of the two moments."""
        return ("first", "second")

    def apply(
        self, weight: tf.Tensor, slots: Tensors, gradient: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """Returns the weight and its moments after one step."""
        first = self.beta_1 * slots["first"] + gradient
        second = self.beta_2 * slots["second"] + tf.square(gradient)
        rate = self.learning_rate * tf.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        root = (1 - self.beta_2) ** 0.5
        rate *= (1 - self.beta_1) / root
        weight -= rate * first / (tf.sqrt(second) + self.epsilon / root)
        return weight, {"first": first, "second": second}
