"""The settings of `train`, `sweep` and `attack`, and those that `probe` shares with them."""

import dataclasses
from typing import Self

from filmfed.errors import InputError
from filmfed.imagesets.settings import DataSettings
from filmfed.models.catalog import ModelSettings, RefinementSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.settings import AccountSettings, NoiseSettings, SearchSettings
from filmfed.runs.settings import RunSettings, WorkerSettings, bytes_of_rows
from filmfed.settings import Settings, setting
from filmfed.training.grid import GridSettings

_LARGEST_DEFAULT_BATCH = 1024
_DEFAULT_RATES = {"adam": 3e-3, "sgd": 3e-2}
_DEFAULT_RATES_UNDER_ALL = {"adam": 1e-4, "sgd": 1e-3}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShotSettings(DataSettings):
    """Data"""

    examples_per_class: int | None = setting(
        None, "Draw this many examples of each class (S). Default: use all the data.", at_least=1
    )
    num_examples: int | None = setting(
        None, "Draw this many examples without regard to class, as VTAB-1k does.", at_least=1
    )
    test_fraction: float = setting(
        0.0,
        "Hold out about this share of the examples as the test split. Their content decides, not "
        "--seed.",
        at_least=0,
        below=1,
        automatic=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.examples_per_class and self.num_examples:
            raise InputError("Give --examples_per_class or --num_examples, not both.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExamplePrivacySettings(NoiseSettings):
    """Privacy"""

    l2_norm_clip: float = setting(1.0, "Bound on the norm of an example's gradient.", above=0)
    inverse_size_delta: bool = setting(
        False, "δ = 1/N for N examples, as in the few-shot paper, unless --delta is given."
    )
    centring_share: float = setting(
        0.0,
        "Scale features to norm 1 and subtract their mean, for this share of the budget.",
        at_least=0,
        below=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescentSettings(Settings):
    """Training"""

    epochs: int = setting(
        40,
        "Passes over the data. Raise it, and --epsilon, to extend a finished run.",
        at_least=1,
        automatic=True,
        least_bytes=bytes_of_rows,
    )
    batch_size: int | None = setting(
        None,
        f"Expected size of a batch. Default: all the data, up to {_LARGEST_DEFAULT_BATCH:,}.",
        at_least=1,
    )
    learning_rate: float | None = setting(
        None, "Default: by optimizer, and lower under --adaptation=all.", at_least=0
    )
    optimizer: str | None = setting(
        None, "Default: adam, or sgd for --adaptation=all without privacy.", choices=("adam", "sgd")
    )
    momentum: float = setting(0.9, "Of sgd.", at_least=0, below=1)
    ridge: float = setting(1.0, "The penalty of --method=least_squares.", above=0)
    epochs_per_eval: int = setting(
        0, "Epochs between evaluations. 0: only at the end.", at_least=0, may_change=True
    )

    def batch_size_for(self, population: int) -> int:
        if self.batch_size and self.batch_size > population:
            raise InputError(
                f"--batch_size={self.batch_size} is more than the {population:,} training "
                "examples. Lower it, or leave it out."
            )
        return self.batch_size or min(population, _LARGEST_DEFAULT_BATCH)

    def steps_per_epoch(self, population: int) -> int:
        return round(1 / (self.batch_size_for(population) / population))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CentralConfig(
    DescentSettings, ExamplePrivacySettings, ModelSettings, ShotSettings, RunSettings
):
    """Training"""

    def optimizer_and_rate(self) -> tuple[str, float]:
        whole = not self.chosen_adaptation().shares_backbone
        optimizer = self.optimizer or ("sgd" if whole and not self.clips else "adam")
        default = (_DEFAULT_RATES_UNDER_ALL if whole else _DEFAULT_RATES)[optimizer]
        return optimizer, default if self.learning_rate is None else self.learning_rate

    def for_population(self, population: int) -> Self:
        """Checks the batch against the data, and fills in δ if it depends on it."""
        self.batch_size_for(population)
        if self.inverse_size_delta and self.delta is None:
            return dataclasses.replace(self, delta=1 / max(population, 2))
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningSettings(SearchSettings):
    """Tuning"""

    tune_trials: int = setting(
        0,
        "The mean number of trials of a search for the learning rate and clip norm, inside ε.",
        at_least=0,
    )
    charge_tuning: bool = setting(False, "Count the search in ε. A private search does by default.")
    uncharged_tuning: bool = setting(
        False,
        "The few-shot paper's search: exactly --tune_trials, on exact scores, and outside ε.",
        names_folder=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.charge_tuning and self.tune_trials < 2:
            raise InputError("--charge_tuning needs --tune_trials=2 or more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditSettings(CanarySettings):
    """Audit"""

    audit: bool = setting(False, "Test the stated ε with canary gradients, which join the run.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(
    RefinementSettings, AuditSettings, TuningSettings, AccountSettings, CentralConfig
):
    """Training"""

    method: str = setting(
        "dp_sgd",
        "Gradient steps, or a head from full-batch sums of features. auto chooses whatever you leave "
        "open.",
        choices=("dp_sgd", "prototypes", "least_squares", "closed_form", "auto"),
    )
    mechanism: str = setting(
        "gaussian",
        "Independent noise, or noise that cancels in part over the last few steps.",
        choices=("gaussian", "banded"),
    )
    bands: int | None = setting(
        None,
        "For banded: the steps that share noise. Default: the number with the least error.",
        at_least=1,
        at_most=1024,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        may_descend = self.method in ("dp_sgd", "auto")
        if self.refinement_steps and self.method not in ("closed_form", "auto"):
            raise InputError("--refinement_steps is for --method=closed_form.")
        if not may_descend and (self.tune_trials or self.audit):
            raise InputError("--tune_trials and --audit are for --method=dp_sgd.")
        if self.bands and self.mechanism != "banded":
            raise InputError("--bands needs --mechanism=banded.")
        if self.mechanism == "banded" and (not may_descend or self.tune_trials):
            raise InputError(
                "Banded noise is planned for one run of --method=dp_sgd. Leave out --mechanism, "
                "or use that method without --tune_trials."
            )
        if self.audit and self.tune_trials:
            raise InputError("--audit tests one run. Give its settings in place of --tune_trials.")

    @property
    def is_automatic(self) -> bool:
        return self.method == "auto"

    @property
    def charges_tuning(self) -> bool:
        is_by_default = self.tune_trials and not self.uncharged_tuning and self.is_private
        return bool(self.charge_tuning or is_by_default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig(GridSettings, WorkerSettings, TrainConfig):
    """Sweep"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig(WorkerSettings, CentralConfig):
    """Attack"""

    adaptation: str = setting("head", "What each model trains.", choices=("head", "film"))
    shadow_models: int = setting(
        256,
        "One more is trained, and each is the target in turn.",
        at_least=4,
        least_bytes=lambda models: 64 * models,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.centring_share:
            raise InputError("Shadow models share their features, so leave out --centring_share.")
        if self.test_fraction:
            raise InputError("The attack holds out examples of its own. Leave out --test_fraction.")
