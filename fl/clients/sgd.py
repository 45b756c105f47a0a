"""Local SGD, as in FedAvg (McMahan et al., 2017), with FedProx's pull (Li et al., 2020)."""

from filmfed.backend import tf
from filmfed.fl.clients.rule import Broadcast, Client, ClientRule, MeanGradient, RuleSpecs, Slots
from filmfed.models.gradients import Tensors
from filmfed.spec.methods import ClientSpec


class Sgd(ClientRule):
    """Local SGD with a decaying learning rate. Momentum starts from zero in each round."""

    def __init__(self, spec: ClientSpec) -> None:
        self.learning_rate = spec.learning_rate
        self.decay = spec.decay
        self.momentum = spec.momentum
        self.proximal_strength = spec.proximal_strength
        self.specs = RuleSpecs(memory=("velocity",) if self.momentum else ())

    def step(
        self, gradient: MeanGradient, client: Client, broadcast: Broadcast
    ) -> tuple[Tensors, Slots]:
        """Returns the change in each weight, and the velocity if there is momentum."""
        rate = self.learning_rate * tf.pow(self.decay, broadcast.round_index)
        change = gradient.times(-rate)
        if self.proximal_strength:
            pull = rate * self.proximal_strength
            change = {name: change[name] - pull * client.update[name] for name in change}
        if not self.momentum:
            return change, {}
        velocity = client.memory["velocity"]
        change = {name: change[name] + self.momentum * velocity[name] for name in change}
        return change, {"velocity": change}
