"""The guarantee of a run, as data and in words."""

import dataclasses
import decimal
import math
from typing import Any

from filmfed.privacy.public_facts import PublicFacts

NOT_PRIVATE = "This run is NOT private: no differential privacy guarantee applies."
_CURATOR = "Whoever trains the model is trusted with the examples."
_RANDOMNESS = (
    "Noise and sampling come from an AES-CTR stream, keyed by {}. ε is proved for real "
    "arithmetic: rounding in clipping and the backbone is not accounted, and adding unbounded "
    "noise in float64, then rounding once to float32, hinders attacks on floating point but is "
    "not proved to stop them."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hypothetical:
    """A deployment with a larger cohort, whose noise a simulation copied."""

    epsilon: float
    noise_multiplier: float
    sampling_rate: float
    clients_per_round: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantee:
    """The `privacy` object of `result.json`. Its ε is always that of the trained model.

    `public_facts`, `mechanism`, `trust`, `prefix_sum_error` and `event` are None where they are not
    known, as the public facts are in a budget, which has no data.

    Where the run drew some of the records, `drawn_epsilon` is the ε of those, and `file_epsilon`
    that of all the data. `epsilon` is the second, unless the data is public.
    `one_off_noise_multipliers` are those of the full-batch sums. `event` is what was priced: the
    classes and fields of an event of `dp_accounting`.
    """

    epsilon: float
    delta: float
    noise_multiplier: float
    sampling_rate: float
    steps: int
    unit: str
    sampler: str
    accountant: str
    hypothetical: Hypothetical | None = None
    drawn_epsilon: float | None = None
    file_epsilon: float | None = None
    adjacency: str = "zero-out"
    one_off_noise_multipliers: tuple[float, ...] = ()
    noise_seeded: bool = False
    tuning_charged: bool = False
    notes: tuple[str, ...] = ()
    public_facts: PublicFacts | None = None
    secure_noise: bool = True
    mechanism: dict[str, Any] | None = dataclasses.field(default=None, hash=False)
    trust: str | None = None
    prefix_sum_error: float | None = None
    event: dict[str, Any] | None = dataclasses.field(default=None, hash=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Returns the guarantee as `result.json` holds it."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Guarantee":
        """Returns the guarantee that `to_dict` stored. Its noise is secure only if it says so."""
        fields = _with_tuples(stored)
        fields["epsilon"] = float(stored["epsilon"])
        fields.setdefault("secure_noise", False)
        if mechanism := stored.get("mechanism"):
            fields["mechanism"] = _with_tuples(mechanism)
        if hypothetical := stored["hypothetical"]:
            fields["hypothetical"] = Hypothetical(**hypothetical)
        if facts := stored.get("public_facts"):
            fields["public_facts"] = PublicFacts.from_dict(facts)
        return cls(**fields)

    def given(self, facts: PublicFacts) -> "Guarantee":
        """Returns the guarantee with the facts that it treats as public."""
        return dataclasses.replace(self, public_facts=facts)

    def noting(self, *notes: str) -> "Guarantee":
        """Returns the guarantee with further sentences for its statement."""
        return dataclasses.replace(self, notes=self.notes + notes)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}


def rounded_up(epsilon: float) -> str:
    """Returns ε as text of four significant digits, never below the true value."""
    if not math.isfinite(epsilon):
        return "inf"
    context = decimal.Context(prec=4, rounding=decimal.ROUND_CEILING)
    return f"{float(context.create_decimal(str(epsilon))):g}"


def cautions(guarantee: Guarantee) -> list[str]:
    """Returns the sentences that must stand beside its ε wherever that is printed."""
    lines = []
    units = f"{guarantee.unit}s"
    if guarantee.drawn_epsilon is not None and guarantee.file_epsilon is not None:
        lines.append(
            f"The run drew some of the {units}. For all the {units} in the data, "
            f"ε = {rounded_up(float(guarantee.file_epsilon))}. For the drawn ones alone, as papers "
            f"state it, ε = {rounded_up(float(guarantee.drawn_epsilon))}."
        )
    if deployed := guarantee.hypothetical:
        lines.append(
            f"Hypothetical, NOT this model: a deployment with {deployed.clients_per_round} clients "
            f"a round and noise multiplier {deployed.noise_multiplier:.4g} would have "
            f"ε = {rounded_up(deployed.epsilon)}."
        )
    if guarantee.noise_seeded:
        lines.append("--noise_seed was set: the guarantee fails against whoever knows it.")
    return lines


def statement(guarantee: Guarantee | None) -> str:
    """Returns the guarantee in full, as the model card and every export state it."""
    if guarantee is None:
        return NOT_PRIVATE
    lines = [
        f"Privacy of the trained model: ε = {rounded_up(guarantee.epsilon)} at "
        f"δ = {guarantee.delta:.6g}, for each {guarantee.unit}, under {guarantee.adjacency} "
        f"adjacency ({guarantee.accountant.upper()} accountant)."
    ]
    if guarantee.steps:
        name = guarantee.mechanism["name"] if guarantee.mechanism else "gaussian"
        kind = "" if name == "gaussian" else f" of the {name} mechanism"
        steps = "one noised step" if guarantee.steps == 1 else f"{guarantee.steps} noised steps"
        lines.append(
            f"ε is that of {steps}{kind}, with noise multiplier {guarantee.noise_multiplier:.4g}. "
            f"The {guarantee.sampler} sampler chose {guarantee.unit}s at rate "
            f"{guarantee.sampling_rate:.4g}."
        )
    if guarantee.trust:
        lines.append(guarantee.trust if guarantee.unit == "user" else _CURATOR)
    if guarantee.one_off_noise_multipliers:
        multipliers = ", ".join(f"{noise:.4g}" for noise in guarantee.one_off_noise_multipliers)
        lines.append(
            f"ε also covers sums over all {guarantee.unit}s, at noise multipliers {multipliers}."
        )
    lines += cautions(guarantee)
    lines += guarantee.notes
    lines.append(
        "ε covers what is released of the training data. It does not cover any test or validation "
        "split that came with the data, or the data that the backbone was pretrained on."
    )
    if guarantee.public_facts:
        lines += guarantee.public_facts.sentences(guarantee.unit)
    else:
        lines.append(f"The number of {guarantee.unit}s and the class names are public.")
    if guarantee.secure_noise:
        key = "--noise_seed" if guarantee.noise_seeded else "the operating system"
        lines.append(_RANDOMNESS.format(key))
    else:
        lines.append("Floating-point noise is not cryptographically secure.")
    return "\n  ".join(lines)
