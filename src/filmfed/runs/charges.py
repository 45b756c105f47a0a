"""What each run costs the people in its data, and what several runs cost together."""

import dataclasses
import math
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from filmfed.files import digest, plain
from filmfed.privacy.composition import Cost, composed
from filmfed.privacy.events import stored_event
from filmfed.privacy.guarantee import Guarantee, rounded_up
from filmfed.runs.disclosure import why_uncovered
from filmfed.runs.migrations.events import NoEvent, event_of
from filmfed.runs.migrations.format_2 import former_budget
from filmfed.runs.stored import RESULT, Stored, holds_many_runs, read_result

_MADE_UP = "made-up user"
_MIXED = (
    "Some of them protect users and others examples, so the total holds only for a user who has "
    "one example."
)
_DEALT = "Their users are made up, so the total holds only if each run makes up the same ones."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Charge:
    """One run's entry in an account. It is made before the run trains, for all that it plans.

    Attributes:
      id: Stays the same when the folder is moved, copied or extended.
      folder: Where the run was last seen.
      keys: Those of its data.
      unit: What its ε protects.
      cost: What it spends.
      is_finished: Whether it has written a result.
    """

    id: str
    folder: str
    keys: tuple[str, ...]
    unit: str
    cost: Cost
    is_finished: bool = False

    @classmethod
    def of(cls, folder: Path, config: Stored, guarantee: Guarantee | None) -> Self:
        """Returns the charge of a run with this `config.json`, which states this guarantee."""
        cost = cost_of(guarantee) if guarantee and not why_uncovered(config) else Cost()
        unit = "user" if config["command"].startswith("fl-") else "example"
        return cls(
            id=(config["charge"] or {}).get("id") or new_id(),
            folder=str(folder),
            keys=tuple(config["data"]["keys"]),
            unit=unit if config.get("partition", "natural") == "natural" else _MADE_UP,
            cost=cost,
        )

    @classmethod
    def read(cls, folder: Path, config: Stored) -> Self:
        """Returns the charge of the run in a folder. If none is stored, it is worked out again."""
        if config["charge"]:
            return dataclasses.replace(cls.from_dict(config["charge"]), folder=str(folder))
        result = read_result(folder) if (folder / RESULT).exists() else None
        privacy = result["privacy"] if result else None
        charge = cls.of(folder, config, Guarantee.from_dict(privacy) if privacy else None)
        if not result and not why_uncovered(config) and (budget := former_budget(config)):
            charge = dataclasses.replace(charge, cost=Cost(*budget))
        return dataclasses.replace(charge, id=digest(config["resolved"], result))

    def to_dict(self) -> dict[str, Any]:
        """Returns the charge as JSON holds it."""
        return dict(plain(dataclasses.asdict(self)))

    @classmethod
    def from_dict(cls, stored: Stored) -> Self:
        """Returns the inverse of `to_dict`."""
        cost = Cost(**stored["cost"] | {"epsilon": float(stored["cost"]["epsilon"])})
        return cls(**{**stored, "keys": tuple(stored["keys"]), "cost": cost})


def new_id() -> str:
    """Returns a random id for a charge."""
    return secrets.token_hex(16)


def cost_of(guarantee: Guarantee) -> Cost:
    """Returns what a run with this guarantee spends."""
    try:
        return Cost(guarantee.epsilon, guarantee.delta, stored_event(event_of(guarantee)))
    except NoEvent:
        return Cost(guarantee.epsilon, guarantee.delta)


def is_charged(config: Stored) -> bool:
    """Returns whether such a run has a charge. Attacks and pretraining give no private model."""
    return config["command"] not in ("attack", "pretrain") and not holds_many_runs(config)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Total:
    """What several runs cost together.

    Attributes:
      epsilon: Infinite if any of the runs has no privacy.
      delta: The δ of that ε.
      runs: How many there are.
      units: What they protect.
      unprotected_runs: Those whose ε is infinite.
      protected_epsilon: The total of the others, if there are both kinds.
      cap: The account's --total_epsilon.
    """

    epsilon: float
    delta: float
    runs: int
    units: tuple[str, ...]
    unprotected_runs: int = 0
    protected_epsilon: float | None = None
    cap: float | None = None

    @classmethod
    def of(
        cls, charges: Sequence[Charge], cap: float | None = None, delta: float | None = None
    ) -> Self:
        """Composes charges into their total.

        Args:
          charges: Those of the runs.
          cap: The account's --total_epsilon, which the total only records.
          delta: The δ at which to state ε. By default it follows from the runs' own.
        """
        costs = [charge.cost for charge in charges if charge.cost.epsilon < math.inf]
        epsilon, delta = composed(costs or [Cost()], delta)
        unprotected = len(charges) - len(costs)
        return cls(
            epsilon=math.inf if unprotected else epsilon,
            delta=delta,
            runs=len(charges),
            units=tuple(sorted({charge.unit for charge in charges})),
            unprotected_runs=unprotected,
            protected_epsilon=epsilon if costs and unprotected else None,
            cap=None if cap == math.inf else cap,
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Returns the total that `result.json` or a release has stored."""
        fields = {**stored, "epsilon": float(stored["epsilon"]), "units": tuple(stored["units"])}
        return cls(**fields)

    def sentence(self, where: str = "on this data") -> str:
        """Returns the total in words. `where` says which runs it is of."""
        spent = f"ε = {rounded_up(self.epsilon)} at δ = {self.delta:.6g}"
        cap = f", under a cap of {self.cap:g}" if self.cap else ""
        if self.runs == 1:
            total = "no privacy" if self.unprotected_runs else f"a total of {spent}{cap}"
            return f"There is one run {where}, with {total}."
        if self.unprotected_runs:
            text = (
                f"The {self.runs:,} runs {where} have ε = inf together, since no ε covers "
                f"{self.unprotected_runs:,} of them."
            )
            if self.protected_epsilon is None:
                return text
            rest = f"ε = {rounded_up(self.protected_epsilon)} at δ = {self.delta:.6g}"
            text += f" If nothing of those is used or shown, the total is {rest}."
        else:
            text = f"The {self.runs:,} runs {where} have a total of {spent}{cap}."
        if _MADE_UP in self.units:
            return f"{text} {_DEALT}"
        return f"{text} {_MIXED}" if len(self.units) > 1 else text
