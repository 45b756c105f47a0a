"""What a private run takes from its data as a whole. Nothing else may couple two records."""

import dataclasses
from typing import Any

_CLASSES_SHOWN = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublicFacts:
    """The guarantee compares only data sets that agree in these, so it does not hide them.

    Attributes:
      population: The users or examples that take part. The mechanism's denominators count them.
      class_names: The classes, in the order of the model's outputs.
      task: "single_label" or "multi_label", which sets the loss.
      pixel_max: What was read as white, in arrays whose type does not say.
      draws: What cut the training split from a larger set, or dealt its examples to made-up users.
        One record can change such a choice for any others, so the guarantee begins after it.
      turns_by_id: Whether the list of users' ids sets who takes part when, as in DP-FTRL.
    """

    population: int
    class_names: tuple[str, ...]
    task: str
    pixel_max: float | None = None
    draws: tuple[str, ...] = ()
    turns_by_id: bool = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "PublicFacts":
        """Returns the facts from their form in `result.json`."""
        tuples: dict[str, Any] = {name: tuple(stored[name]) for name in ("class_names", "draws")}
        return cls(**stored | tuples)

    def sentences(self, unit: str) -> list[str]:
        """Returns the facts as lines of the privacy statement. `unit` is "user" or "example"."""
        names = [repr(name) for name in self.class_names[:_CLASSES_SHOWN]]
        if more := len(self.class_names) - len(names):
            names.append(f"{more:,} more")
        facts = [
            f"the number of {unit}s ({self.population:,})",
            f"the classes ({', '.join(names)})",
            f"the task ({self.task})",
        ]
        if self.pixel_max:
            facts.append(f"the pixel range (0 to {self.pixel_max:g})")
        if self.turns_by_id:
            keys = "ids" if unit == "user" else "order"
            facts.append(f"the {unit}s' {keys}, by which their turns are set")
        lines = [f"Treated as public: {'; '.join(facts)}."]
        if self.draws:
            lines.append(
                f"The guarantee is for the {self.population:,} {unit}s that were drawn, by "
                f"{' and '.join(self.draws)}. The draw is outside ε."
            )
        return lines
