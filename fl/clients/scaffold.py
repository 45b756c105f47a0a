"""SCAFFOLD (Karimireddy et al., 2020): control variates that cancel each client's drift.

A control here is a whole round's update, where the paper's is one step's gradient. The two agree
when all clients take equally many steps. In this form the server's control follows from the
released mean update alone, whatever the steps, so it costs neither privacy nor upload.
"""

import dataclasses

from filmfed.fl.clients.rule import UPDATE, Broadcast, Client, MeanGradient, Slots
from filmfed.fl.clients.sgd import Sgd
from filmfed.models.gradients import Tensors, leading
from filmfed.spec.methods import ClientSpec

_CONTROL = "control"


class Scaffold(Sgd):
    """A client's control estimates its own update, and the server's the mean of all of those."""

    def __init__(self, spec: ClientSpec) -> None:
        super().__init__(spec)
        self.specs = dataclasses.replace(self.specs, kept=(_CONTROL,), shared=(_CONTROL,))

    def step(
        self, gradient: MeanGradient, client: Client, broadcast: Broadcast
    ) -> tuple[Tensors, Slots]:
        change, memory = super().step(gradient, client, broadcast)
        own, common = client.kept[_CONTROL], broadcast.shared[_CONTROL]
        return {
            name: value + (common[name] - own[name]) / leading(client.steps, value)
            for name, value in change.items()
        }, memory

    def next_kept(self, client: Client, clipped: Slots, broadcast: Broadcast) -> Slots:
        own, common = client.kept[_CONTROL], broadcast.shared[_CONTROL]
        return {_CONTROL: {name: own[name] - common[name] + clipped[UPDATE][name] for name in own}}

    def next_shared(self, shared: Slots, released: Slots, share: float) -> Slots:
        common, mean = shared[_CONTROL], released[UPDATE]
        return {_CONTROL: {name: x + share * (mean[name] - x) for name, x in common.items()}}
