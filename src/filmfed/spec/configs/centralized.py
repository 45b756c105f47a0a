"""The settings of `train`, `sweep` and `attack`, and those that `probe` shares with them."""

import dataclasses

from filmfed.errors import InputError
from filmfed.imagesets.settings import DataSettings, ExampleSettings
from filmfed.models.catalog import ModelSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.settings import AccountSettings, NoiseSettings, PrivacySettings, SearchSettings
from filmfed.runs.settings import WorkerSettings, bytes_of_rows
from filmfed.settings import Settings, setting
from filmfed.spec.configs.shared import GridSettings, RefinementSettings, RunSettings
from filmfed.spec.methods import LARGEST_DEFAULT_BATCH


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleBudget(PrivacySettings):
    """Privacy"""

    inverse_size_delta: bool = setting(
        False, "Use δ = 1/N for N examples, as the few-shot paper does. --delta overrides it."
    )

    def delta_for(self, population: int) -> float:
        """Returns the δ of a run over this many examples."""
        if self.inverse_size_delta and not self.delta:
            return 1 / max(population, 2)
        return super().delta_for(population)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExamplePrivacySettings(ExampleBudget, NoiseSettings):
    """Privacy"""

    l2_norm_clip: float | None = setting(
        None,
        "The clip norm, which bounds the L2 norm of an example's gradient. Default: 1 for train, "
        "and 0.1 for probe. Under dp_sgld it is 5, or what --learning_rate implies.",
        above=0,
    )
    centring_share: float = setting(
        0.0,
        "Scale features to norm 1, and spend this share of the budget on their mean, which is "
        "then subtracted.",
        at_least=0,
        below=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescentSettings(Settings):
    """Training"""

    epochs: int | None = setting(
        None,
        "The number of passes over the data. To extend a finished run, raise this and --epsilon.",
        at_least=1,
        fallback=40,
        least_bytes=bytes_of_rows,
    )
    batch_size: int | None = setting(
        None,
        f"The expected size of a batch. Default: all the data, up to {LARGEST_DEFAULT_BATCH:,} "
        "examples.",
        at_least=1,
    )
    learning_rate: float | None = setting(
        None,
        "The learning rate. Default: 0.003 for adam and 0.03 for sgd, or a thirtieth of that "
        "under --adaptation=all. A private probe's sgd takes 0.06 divided by the clip norm. "
        "Under dp_sgld this is the step size η.",
        at_least=0,
    )
    optimizer: str | None = setting(
        None,
        "The optimizer. The default is adam, except that a private probe, and --adaptation=all "
        "without privacy, use sgd.",
        choices=("adam", "sgd"),
    )
    momentum: float = setting(0.9, "The momentum of sgd.", at_least=0, below=1)
    epochs_per_eval: int | None = setting(
        None,
        "The number of epochs between evaluations. 0 evaluates only at the end. Default: 0, or 1 "
        "for probe.",
        at_least=0,
        may_change=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CentralConfig(
    DescentSettings,
    ExamplePrivacySettings,
    ModelSettings,
    ExampleSettings,
    DataSettings,
    RunSettings,
):
    """Training"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineSettings(Settings):
    """Training"""

    engine: str = setting(
        "batched",
        "tf_privacy takes the steps with TF Privacy's Keras optimizers. It is slower, and gives "
        "the same model up to rounding.",
        choices=("batched", "tf_privacy"),
        may_change=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningSettings(SearchSettings):
    """Tuning"""

    tune_trials: int = setting(
        0,
        "Search for the learning rate and the clip norm, in this many trials on average. ε "
        "covers the whole search.",
        at_least=0,
    )
    charge_tuning: bool = setting(False, "Count the search in ε. A private run does so by default.")
    uncharged_tuning: bool = setting(
        False,
        "Search as the few-shot paper does: run exactly --tune_trials trials, and choose by "
        "exact scores. ε does not cover this search.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.charge_tuning and self.tune_trials < 2:
            raise InputError("--charge_tuning needs --tune_trials=2 or more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditSettings(CanarySettings):
    """Audit"""

    audit: bool = setting(False, "Test the stated ε by planting canary gradients in the run.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(
    RefinementSettings,
    AuditSettings,
    TuningSettings,
    EngineSettings,
    AccountSettings,
    CentralConfig,
):
    """Training

    These are the settings of `centralized.train`.
    """

    method: str = setting(
        "dp_sgd",
        "Gradient steps, or a head from a few sums of features. auto chooses whatever you leave "
        "open.",
        choices=("dp_sgd", "prototypes", "closed_form", "auto"),
    )
    mechanism: str = setting(
        "gaussian",
        "The kind of noise. gaussian is independent in each step, and banded cancels part of the "
        "noise of the last few steps.",
        choices=("gaussian", "banded"),
    )
    bands: int | None = setting(
        None,
        "For --mechanism=banded, the number of steps over which noise is correlated. By default "
        "it is the number that gives the least error.",
        at_least=1,
        at_most=1024,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        takes_steps = self.method in ("dp_sgd", "auto")
        if self.audit and (self.tune_trials or not takes_steps):
            raise InputError("--audit tests one run of --method=dp_sgd, without --tune_trials.")
        if self.mechanism == "banded" and self.tune_trials:
            raise InputError(
                "Banded noise is planned for one run. Leave out --mechanism or --tune_trials."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig(GridSettings, WorkerSettings, TrainConfig):
    """Sweep

    These are the settings of `centralized.sweep`: those of one run, and the grid.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig(WorkerSettings, CentralConfig):
    """Attack

    These are the settings of `centralized.attack`: those of each model, and their number.
    """

    adaptation: str = setting(
        "head", "Which weights each shadow model trains.", choices=("head", "film")
    )
    shadow_models: int = setting(
        256,
        "The number of shadow models that attack each target. One more model than this is "
        "trained, and each is the target in turn.",
        at_least=4,
        least_bytes=lambda models: 64 * models,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_fraction:
            raise InputError("The attack holds out examples of its own. Leave out --test_fraction.")
