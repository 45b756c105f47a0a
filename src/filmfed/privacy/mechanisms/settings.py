"""The table of mechanisms, and the settings that choose one. Imports no heavy library."""

import dataclasses
import math
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from filmfed.errors import InputError
from filmfed.privacy.settings import PrivacySettings
from filmfed.settings import Settings, setting

if TYPE_CHECKING:
    from filmfed.privacy.mechanisms.mechanism import Mechanism

MECHANISMS = {
    "gaussian": "filmfed.privacy.mechanisms.gaussian:Gaussian",
    "tree": "filmfed.privacy.mechanisms.tree:Tree",
    "banded": "filmfed.privacy.mechanisms.banded:Banded",
    "blt": "filmfed.privacy.mechanisms.blt:BufferedToeplitz",
    "distributed": "filmfed.privacy.mechanisms.distributed:DistributedSkellam",
    "local": "filmfed.privacy.mechanisms.local:LocalGaussian",
}
FOR_EXAMPLES = ("gaussian", "banded")
NOISED_AT_CLIENTS = ("distributed", "local")
_CYCLIC = ("tree", "blt", "distributed", "local")
_USED_BY = {
    "bands": ("banded",),
    "buffers": ("blt",),
    "max_participation": _CYCLIC,
    "min_separation": _CYCLIC,
    "min_honest_clients": ("distributed",),
    "corrupt_clients": ("distributed",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MechanismSettings(Settings):
    """Mechanism"""

    mechanism: str | None = setting(
        None,
        "Who adds the noise, and how it is correlated over rounds. Default: gaussian, or tree "
        "for --algorithm=dp_ftrl.",
        choices=tuple(MECHANISMS),
    )
    sampler: str = setting(
        "poisson",
        "How --mechanism=gaussian draws a cohort: each client independently, or a fixed number "
        "of them. A fixed size needs twice the noise for the same ε.",
        choices=("poisson", "fixed"),
    )
    client_dropout: float = setting(
        0.0, "The probability that a sampled client sends nothing.", at_least=0, below=1
    )
    bands: int | None = setting(
        None,
        "For --mechanism=banded, the number of rounds over which noise is correlated. By default "
        "it is the number that gives the least error.",
        at_least=1,
        at_most=1024,
    )
    buffers: int = setting(
        2,
        "For --mechanism=blt, the number of noise vectors that the server keeps.",
        at_least=1,
        at_most=4,
    )
    max_participation: int | None = setting(
        None,
        "The most rounds in which one client may take part, for mechanisms under which clients "
        "take turns.",
        at_least=1,
    )
    min_separation: int = setting(
        0,
        "The fewest rounds between two participations of one client, for mechanisms under which "
        "clients take turns.",
        at_least=0,
    )
    bits: int | None = setting(
        None,
        "The number of bits in each value that a client sends. Default: 16 for "
        "--mechanism=distributed, and 4 for --compression=quantize.",
        at_least=1,
        at_most=20,
    )
    min_honest_clients: int | None = setting(
        None,
        "For --mechanism=distributed, the number of honest clients below which a round is "
        "abandoned. By default it is the number that 999 rounds in 1,000 reach.",
        at_least=1,
    )
    corrupt_clients: int = setting(
        0,
        "For --mechanism=distributed, the number of clients in a round who may collude with the "
        "server.",
        at_least=0,
    )

    def refuse_settings_unused_by(self, mechanism: str) -> None:
        """Raises an `InputError` if a flag is given that only other mechanisms have."""
        for flag, users in _USED_BY.items():
            if self.is_given(flag) and mechanism not in users:
                raise InputError(
                    f"--{flag} is for --mechanism={' or '.join(users)}, and this is {mechanism}. "
                    "Leave it out, or change the mechanism."
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deployment:
    """The public facts from which a mechanism is chosen.

    Attributes:
      settings: The user's choices.
      population: The number of records.
      sample_size: The number of records that a step asks for.
      steps: The number of steps in the run.
      size: The length of the vector that a record contributes.
      epsilon: The budget, if the noise is to be calibrated to one.
      noise_multiplier: The noise, if it is given in place of a budget.
      delta: The δ of the budget.
      accountant: "pld" or "rdp".
      seed: The seed of public draws, such as the order in which clients take part.
    """

    settings: MechanismSettings
    population: int
    sample_size: float
    steps: int
    size: int
    epsilon: float | None
    noise_multiplier: float | None = None
    delta: float
    accountant: str = "pld"
    seed: int = 0

    @classmethod
    def under(
        cls, budget: PrivacySettings | None, *, population: int, **facts: Any
    ) -> "Deployment":
        """Returns the deployment with these other attributes, under a budget or without privacy."""
        budget = budget or PrivacySettings(epsilon=math.inf)
        return cls(
            population=population,
            epsilon=budget.epsilon,
            noise_multiplier=budget.noise_multiplier,
            delta=budget.delta_for(population),
            accountant=budget.accountant,
            **facts,
        )


def planned_mechanism(name: str, deployment: Deployment) -> "Mechanism":
    """Returns the mechanism of this name in `MECHANISMS`, with its fields chosen for the run."""
    return pkgutil.resolve_name(MECHANISMS[name]).planned_for(deployment)


def stored_mechanism(description: Mapping[str, Any]) -> "Mechanism":
    """Returns the mechanism of `MECHANISMS` whose `describe` gave this description."""
    kind = pkgutil.resolve_name(MECHANISMS[description["name"]])
    values = {field.name: description[field.name] for field in dataclasses.fields(kind)}
    return kind(**{name: tuple(x) if isinstance(x, list) else x for name, x in values.items()})
