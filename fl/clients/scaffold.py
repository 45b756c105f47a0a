"""SCAFFOLD (Karimireddy et al., 2020): control variates that cancel each client's drift.

A control here is a whole round's update, where the paper's is one step's gradient. The two agree
when all clients take equally many steps. In this form the server's control follows from the
released mean update alone, whatever the steps, so it costs neither privacy nor upload.

An update shrinks with the learning rate, so a control must too. A client keeps its control at the
first round's rate, since it does not know when it will take part again. The server keeps its
control at the coming round's rate.
"""

import dataclasses

from filmfed.backend import tf
from filmfed.fl.clients.rule import UPDATE, Broadcast, Client, MeanGradient, Slots
from filmfed.fl.clients.sgd import Sgd
from filmfed.models.gradients import Tensors, leading
from filmfed.spec.methods import ClientSpec

_CONTROL = "control_variate"


class Scaffold(Sgd):
    """Local SGD with controls: each client's estimates its update, the server's their mean."""

    def __init__(self, spec: ClientSpec) -> None:
        super().__init__(spec)
        self.specs = dataclasses.replace(self.specs, kept=(_CONTROL,), shared=(_CONTROL,))

    def step(
        self, gradient: MeanGradient, client: Client, broadcast: Broadcast
    ) -> tuple[Tensors, Slots]:
        """Returns SGD's step, plus one step's share of the difference between the controls."""
        change, memory = super().step(gradient, client, broadcast)
        own = client.kept[_CONTROL]
        common = broadcast.shared[_CONTROL]
        decayed = tf.pow(self.decay, broadcast.round_index)
        return {
            name: value + (common[name] - decayed * own[name]) / leading(client.steps, value)
            for name, value in change.items()
        }, memory

    def next_kept(self, client: Client, clipped: Slots, broadcast: Broadcast) -> Slots:
        """Returns each client's new control, which is its clipped update less the correction."""
        own = client.kept[_CONTROL]
        common = broadcast.shared[_CONTROL]
        decayed = tf.pow(self.decay, broadcast.round_index)
        control = {
            name: (decayed * own[name] - common[name] + clipped[UPDATE][name]) / decayed
            for name in own
        }
        return {_CONTROL: control}

    def next_shared(self, shared: Slots, released: Slots, share: float) -> Slots:
        """Returns the server's control, moved `share` of the way to the released update."""
        common, mean = shared[_CONTROL], released[UPDATE]
        moved = {name: x + share * (mean[name] - x) for name, x in common.items()}
        return {_CONTROL: {name: self.decay * x for name, x in moved.items()}}
