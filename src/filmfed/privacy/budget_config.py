"""The settings of `budget`, which describe a deployment and need no data."""

import dataclasses

from filmfed.errors import InputError
from filmfed.privacy.mechanisms.settings import MechanismSettings
from filmfed.privacy.settings import PrivacySettings
from filmfed.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetConfig(MechanismSettings, PrivacySettings):
    """Deployment

    These settings describe the deployment for which `compute_budget` relates ε and the noise.
    """

    population: int | None = setting(
        None,
        "The number of users who can take part. Unless you give --mechanism, the command "
        "compares all mechanisms.",
        at_least=1,
        at_most=10**12,
    )
    clients_per_round: int | None = setting(
        None,
        "The number of clients in each round, or under Poisson sampling its expected value.",
        at_least=1,
    )
    total_rounds: int | None = setting(None, "The number of rounds in the run.", at_least=1)
    noise_on_mean: float | None = setting(
        None,
        "Instead of giving --clients_per_round, solve for the cohort whose mean update has noise "
        "of this standard deviation in each coordinate, in units of the clip norm.",
        above=0,
    )
    parameters: int = setting(
        100_000,
        "The number of trained weights, which sets the bytes, the memory and the rounding error. "
        "`fl-cost` prints it for a model.",
        at_least=1,
        at_most=2**30,
    )
    sampling_rate: float = setting(
        1.0,
        "The probability that a record takes part in a step. Give this or --population.",
        above=0,
        at_most=1,
    )
    steps: int = setting(1, "Another name for --total_rounds.", at_least=1)
    unit: str = setting(
        "user",
        "Whether whole users or single examples are sampled and protected.",
        choices=("user", "example"),
    )
    l2_norm_clip: float = setting(
        1.0, "The clip norm. It scales the noise, and ε does not depend on it.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_rounds and self.steps != 1:
            raise InputError("Give --total_rounds or --steps, not both.")
        if self.population:
            self._check_cohort(self.population)
        elif self.clients_per_round or self.noise_on_mean or self.mechanism_name != "gaussian":
            raise InputError("Give --population, the number of users who can take part.")
        if self.mechanism or not self.population:
            self.refuse_settings_unused_by(self.mechanism_name)
        if self.is_given("sampler") and self.mechanism_name != "gaussian":
            raise InputError("--sampler is for --mechanism=gaussian. Leave it out.")
        if self.bits and self.mechanism not in (None, "distributed"):
            raise InputError("--bits is for --mechanism=distributed. Leave it out.")

    def _check_cohort(self, population: int) -> None:
        if self.sampling_rate != 1:
            raise InputError("With --population, give --clients_per_round, not --sampling_rate.")
        if bool(self.clients_per_round) == bool(self.noise_on_mean):
            raise InputError("Give either --clients_per_round, or --noise_on_mean to solve for it.")
        if not self.total_rounds and self.steps == 1:
            raise InputError("Give --total_rounds, since ε grows with them.")
        if (self.clients_per_round or 0) > population:
            raise InputError(
                f"--clients_per_round={self.clients_per_round} is more than "
                f"--population={population}."
            )
        if self.noise_on_mean and self.noise_multiplier is not None:
            raise InputError("--noise_on_mean finds the cohort for a budget. Give --epsilon.")

    @property
    def mechanism_name(self) -> str:
        """The chosen mechanism, or "gaussian" if none is."""
        return self.mechanism or "gaussian"
