"""Cyclic participation, for the mechanisms that claim no amplification by sampling."""

import dataclasses

from filmfed.errors import InputError
from filmfed.privacy.mechanisms.built_in import BuiltInMechanism
from filmfed.privacy.mechanisms.settings import MechanismSettings
from filmfed.privacy.samplers import CyclicSampler, Sampler


@dataclasses.dataclass(frozen=True)
class CyclicMechanism(BuiltInMechanism):
    """Clients take part in a public cyclic order, and the event is that of this very schedule."""

    seed: int = 0

    def sampler(self, population: int, size: float) -> CyclicSampler:
        """Returns the cyclic sampler whose order is drawn from `seed`."""
        return CyclicSampler(population, int(size), self.seed)


def as_cyclic(sampler: Sampler) -> CyclicSampler:
    """Returns the sampler of a `CyclicMechanism`, under its own type."""
    assert isinstance(sampler, CyclicSampler)
    return sampler


def enforce_limits(sampler: CyclicSampler, steps: int, limits: MechanismSettings) -> None:
    """Raises an `InputError` if `steps` rounds break --min_separation or --max_participation."""
    if sampler.min_separation < limits.min_separation:
        raise InputError(
            f"With {sampler.population} clients and {sampler.size} per round, no schedule has "
            f"--min_separation above {sampler.min_separation}. Lower --clients_per_round."
        )
    needed = sampler.max_participation(steps)
    if limits.max_participation and needed > limits.max_participation:
        raise InputError(
            f"{steps} rounds need --max_participation={needed} or more. "
            "Lower --total_rounds or --clients_per_round."
        )
