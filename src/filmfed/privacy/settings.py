"""The privacy budget, as users state it."""

import dataclasses
import math

from filmfed.errors import InputError
from filmfed.settings import Settings, setting

_NOISE_RANGE = (1e-20, 1e20)  # Beyond it, noise vanishes from float32 sums or overflows them.
_LEAST_DELTA = 1e-300
DEFAULT_DELTA = 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrivacySettings(Settings):
    """Privacy"""

    epsilon: float | None = setting(
        None,
        "The privacy budget. The noise is calibrated to this ε, and the run may not spend more. "
        "Give inf to train without privacy.",
        at_least=0,
        at_most=math.inf,
    )
    noise_multiplier: float | None = setting(
        None,
        "The standard deviation of the noise, divided by the clip norm. Give this or --epsilon.",
        at_least=0,
    )
    delta: float | None = setting(
        None,
        "The δ of the guarantee. By default it is 1e-5, or with N records the largest power of "
        "ten up to 1/(10N) if that is smaller.",
        above=0,
        below=1,
    )
    paper_delta: bool = setting(
        False,
        "Use δ = N^-1.1 for N records, as the few-shot paper's federated runs do. --delta "
        "overrides it.",
    )
    accountant: str = setting(
        "pld",
        "How ε is computed: from privacy loss distributions, which is tighter, or by Rényi DP, "
        "as in the papers.",
        choices=("pld", "rdp"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon == 0:
            raise InputError(
                "--epsilon=0 would take infinite noise. For no privacy, give --epsilon=inf."
            )
        if self.epsilon is not None and self.noise_multiplier is not None:
            raise InputError("Give --epsilon or --noise_multiplier, not both.")
        least, most = _NOISE_RANGE
        if self.noise_multiplier and not least <= self.noise_multiplier <= most:
            raise InputError(
                f"--noise_multiplier must be 0, or from {least:g} to {most:g}, "
                f"not {self.noise_multiplier:g}."
            )
        if self.delta and self.delta < _LEAST_DELTA:
            raise InputError(f"--delta must be at least {_LEAST_DELTA:g}, not {self.delta:g}.")

    def check_budget_is_stated(self) -> None:
        """Raises an `InputError` unless ε or a noise multiplier is given. Neither has a default."""
        if self.epsilon is None and self.noise_multiplier is None:
            raise InputError("Give --epsilon (inf for no privacy) or --noise_multiplier.")

    @property
    def clips(self) -> bool:
        """Whether the mechanism runs. With a multiplier of 0 it clips, but is not private."""
        self.check_budget_is_stated()
        return self.epsilon != math.inf

    @property
    def is_private(self) -> bool:
        """Whether the mechanism runs and adds noise."""
        return self.clips and self.noise_multiplier != 0

    def delta_for(self, population: int) -> float:
        """Returns the δ of a run over this many users or examples."""
        if self.delta:
            return self.delta
        if self.paper_delta:
            return float(max(population, 2) ** -1.1)
        return min(DEFAULT_DELTA, float(f"1e-{math.ceil(math.log10(10 * population))}"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoiseSettings(PrivacySettings):
    """Privacy"""

    noise_seed: int | None = setting(
        None,
        "A seed that makes the noise and the sampling repeatable. The guarantee then fails "
        "against anyone who knows or guesses it. By default the operating system supplies the "
        "randomness.",
        secret=True,
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AccountSettings(Settings):
    """Privacy"""

    total_epsilon: float | None = setting(
        None,
        "A cap on the total ε of all runs on this data in the same parent folder. A run that "
        "would exceed it is refused. Later runs keep the cap until you give another.",
        above=0,
        at_most=math.inf,
        may_change=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    """Tuning"""

    trial_distribution: str = setting(
        "geometric",
        "The distribution of the secret number of trials in a search that ε covers. logarithmic "
        "costs less ε, but more often runs very few trials.",
        choices=("geometric", "logarithmic"),
    )
    public_validation: bool = setting(
        False,
        "Declare that the validation split is public, so that trials are scored on it at no cost "
        "in ε. Otherwise they are scored on the training data, with noise.",
    )
