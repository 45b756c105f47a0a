"""The base of the mechanisms that --mechanism can name."""

import abc
import dataclasses
from typing import Any, Self

from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.settings import Deployment


@dataclasses.dataclass(frozen=True)
class BuiltInMechanism(Mechanism):
    """A mechanism of `MECHANISMS`. Its fields determine it, so it can be stored and restored."""

    @classmethod
    @abc.abstractmethod
    def planned_for(cls, deployment: Deployment) -> Self:
        """Returns the mechanism with its fields chosen from the public facts of a run."""

    def describe(self) -> dict[str, Any]:
        """Returns the name and the fields."""
        return {"name": self.name, **dataclasses.asdict(self)}
