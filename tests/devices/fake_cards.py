"""Made-up cards, the errors that real ones raise, and a look at what is compiled for them."""

import dataclasses

from filmfed.backend import tf
from filmfed.devices.cards import Card
from filmfed.devices.flat_function import FlatFunction
from filmfed.models.purity import operations

H100 = Card("NVIDIA H100", (9, 0), 80 << 30, True, (12, 9))
H100_ON_535 = dataclasses.replace(H100, driver_cuda=(12, 2))
A100 = Card("NVIDIA A100", (8, 0), 40 << 30, True, (12, 2))
T4 = Card("Tesla T4", (7, 5), 15 << 30, True, (12, 0))
V100 = Card("Tesla V100", (7, 0), 16 << 30, True, (12, 2))
OUT_OF_MEMORY = [
    tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"),
    tf.errors.InternalError(None, None, "Failed copying input: Dst tensor is not initialized."),
]


def compiled_programs(monkeypatch):
    """A list that gains each function that is traced for XLA."""
    trace, programs = FlatFunction._trace, []

    def recording(self, signature):
        traced = trace(self, signature)
        programs.extend([traced] if self._xla else [])
        return traced

    monkeypatch.setattr(FlatFunction, "_trace", recording)
    return programs


def writes_variables(program):
    names = operations(program.graph.as_graph_def())
    return any(name.startswith(("Assign", "ResourceScatter", "ResourceApply")) for name in names)
