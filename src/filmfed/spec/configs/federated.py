"""The settings of a federated run."""

import dataclasses

from filmfed.errors import InputError
from filmfed.imagesets.settings import DataSettings, PartitionSettings
from filmfed.models.catalog import ModelSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.mechanisms.settings import NOISED_AT_CLIENTS, MechanismSettings
from filmfed.privacy.settings import AccountSettings, NoiseSettings, SearchSettings
from filmfed.runs.settings import WorkerSettings
from filmfed.settings import Settings, setting
from filmfed.spec.configs.shared import GridSettings, RefinementSettings, RunSettings
from filmfed.spec.recipes import CLIENT_RULES, CODECS, LEARNING_RATES, RECIPES

_CLIENT_RATES = ", ".join(f"{x.client:g} for {name}" for name, x in LEARNING_RATES.items())
_SERVER_RATES = ", ".join(f"{x.adaptive_server:g} for {name}" for name, x in LEARNING_RATES.items())


def _bytes_of_visits(epochs: int) -> int:
    """A round lists each visit to each example in advance."""
    return 64 * epochs


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClientSettings(Settings):
    """Local training"""

    client_rule: str = setting(
        "sgd",
        "How a client trains. scaffold corrects its drift with a control variate that it keeps "
        "between rounds.",
        choices=tuple(CLIENT_RULES),
    )
    client_epochs_per_round: int = setting(
        1,
        "The number of passes that a client makes over its data in a round.",
        at_least=1,
        least_bytes=_bytes_of_visits,
    )
    client_batch_size: int = setting(16, "The number of examples in each local step.", at_least=1)
    client_learning_rate: float | None = setting(
        None,
        f"The learning rate of local SGD. Default: {_CLIENT_RATES}. It is a tenth of that when the "
        "backbone is adapted after --closed_form_start.",
        at_least=0,
    )
    client_learning_rate_decay: float = setting(
        1.0,
        "The factor by which the clients' learning rate shrinks after each round.",
        above=0,
        at_most=1,
    )
    client_momentum: float = setting(
        0.0,
        "The momentum of local SGD. Its buffer starts from zero in each round.",
        at_least=0,
        below=1,
    )
    client_clipnorm: float = setting(
        10.0,
        "Each tensor of a local gradient is clipped to this norm, or not at all if it is 0. This "
        "is separate from the clip that gives privacy.",
        at_least=0,
    )
    max_elements_per_client: int = setting(
        512, "The most examples that a client uses in a round.", at_least=1
    )
    proximal_strength: float = setting(
        0.0, "FedProx's μ, which pulls a client towards the round's model.", at_least=0
    )
    client_datasets_random_seed: int | None = setting(
        None, "The seed of the clients' shuffling and augmentation. Default: --seed.", at_least=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompressionSettings(Settings):
    """Compression"""

    compression: str = setting(
        "none",
        "How a client shrinks its update before it is clipped. quantize rounds each value to "
        "--bits, top_k sends only the largest values, and project sends a random projection that "
        "all clients share.",
        choices=("none", *CODECS),
    )
    kept_fraction: float = setting(
        0.1, "The share of an update's values that top_k or project sends.", above=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerSettings(Settings):
    """Server"""

    algorithm: str | None = setting(
        None,
        "auto chooses whatever you leave open. closed_form fits a head from a few sums over all "
        "users, with no rounds.",
        choices=tuple(RECIPES),
        fallback="fedadam",
    )
    engine: str = setting(
        "batched",
        "tff runs the rounds as a TFF LearningProcess over a Keras model, one client at a time. It "
        "is slower, and gives the same model up to rounding.",
        choices=("batched", "tff"),
        may_change=True,
    )
    total_rounds: int | None = setting(
        None,
        "The number of rounds. To extend a finished run, raise this and --epsilon.",
        at_least=1,
        fallback=100,
    )
    clients_per_round: int | None = setting(
        None,
        "The number of clients in each round, or under Poisson sampling its expected value.",
        at_least=1,
        fallback=20,
    )
    simulated_clients_per_round: int | None = setting(
        None,
        "Add only as much noise to the mean as a cohort of this size would need, to predict a "
        "larger deployment. --epsilon and --noise_multiplier then refer to that cohort. The "
        "trained model's own ε is larger, and is stated too.",
        at_least=1,
    )
    server_learning_rate: float | None = setting(
        None,
        f"The server's learning rate. Default: 1, or under fedadam and fedyogi {_SERVER_RATES}.",
        at_least=0,
    )
    server_learning_rate_decay: float = setting(
        1.0,
        "The factor by which the server's learning rate shrinks after each round.",
        above=0,
        at_most=1,
    )
    server_momentum: float = setting(
        0.9, "The server's momentum under fedavgm and dp_ftrl.", at_least=0, below=1
    )
    closed_form_start: float | None = setting(
        None,
        "Spend this share of the budget on the closed-form head, and start the rounds from it.",
        at_least=0,
        below=1,
        fallback=0.0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Settings):
    """Evaluation"""

    rounds_per_eval: int = setting(
        10,
        "The number of rounds between evaluations on the validation split. 0 evaluates only at "
        "the end.",
        at_least=0,
        may_change=True,
    )
    eval_batch_size: int | None = setting(
        None,
        "The number of examples in each forward pass of an evaluation.",
        at_least=1,
        may_change=True,
    )
    personalize_epochs: int = setting(
        0,
        "Also fine-tune the model for this many epochs on half of each held-out user's data, and "
        "score it on the other half.",
        at_least=0,
        least_bytes=_bytes_of_visits,
        may_change=True,
    )
    personalize_learning_rate: float | None = setting(
        None,
        "The learning rate of --personalize_epochs. Default: --client_learning_rate, which is "
        "often too large for this.",
        at_least=0,
        may_change=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClippingSettings(Settings):
    """Privacy"""

    l2_norm_clip: float = setting(
        0.1,
        "The clip norm, which bounds the L2 norm of a client's update. An adaptive clip starts "
        "at this value.",
        at_least=1e-12,
        at_most=1e12,
    )
    target_unclipped_quantile: float | None = setting(
        None,
        "The clip norm adapts so that this share of the updates needs no clipping. 0 keeps it "
        "fixed. Default: 0.1 under --mechanism=gaussian, the only mechanism that can adapt it.",
        at_least=0,
        at_most=1,
    )
    clip_learning_rate: float = setting(
        0.2, "The learning rate of the adaptive clip norm.", above=0, at_most=10
    )
    clipped_count_stddev: float | None = setting(
        None,
        "The standard deviation of the noise on the count of unclipped updates. By default it is "
        "a twentieth of the cohort, or twice the noise multiplier if that is larger.",
        above=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FederatedConfig(
    WorkerSettings,
    RunSettings,
    EvaluationSettings,
    CompressionSettings,
    MechanismSettings,
    ClientSettings,
    RefinementSettings,
    ServerSettings,
    ClippingSettings,
    AccountSettings,
    NoiseSettings,
    ModelSettings,
    PartitionSettings,
    DataSettings,
):
    """One federated run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        recipe = RECIPES[self.algorithm or self.fallback("algorithm")]
        if recipe.needs and not self.value_of(recipe.needs):
            raise InputError(f"--algorithm={self.algorithm} needs --{recipe.needs}, such as 0.1.")
        self._check_mechanism(self.mechanism or recipe.mechanism)
        if self._has_closed_form:
            self._check_closed_form()

    @property
    def _has_closed_form(self) -> bool:
        return self.algorithm == "closed_form" or bool(self.closed_form_start)

    def _check_mechanism(self, name: str) -> None:
        """Refuses what the mechanism would silently fail to honour."""
        simulated = self.simulated_clients_per_round
        self.refuse_settings_unused_by(name)
        if name == "distributed" and self.compression in ("quantize", "top_k"):
            raise InputError(
                "--mechanism=distributed sends every number in --bits of its own, so "
                f"--compression={self.compression} would save nothing. Use --compression=project."
            )
        if simulated and simulated < (self.clients_per_round or self.fallback("clients_per_round")):
            raise InputError("--simulated_clients_per_round must be at least --clients_per_round.")
        if simulated and (self._has_closed_form or name != "gaussian"):
            raise InputError(
                "A simulated cohort goes only with --mechanism=gaussian, and not with dp_ftrl or "
                "the closed-form head. Leave out --simulated_clients_per_round."
            )
        if self.target_unclipped_quantile and name != "gaussian":
            raise InputError(
                f"The {name} mechanism has a fixed clip: use --target_unclipped_quantile=0."
            )

    def _check_closed_form(self) -> None:
        if self.algorithm != "closed_form" and self.noise_multiplier:
            raise InputError("--closed_form_start divides a budget, so it needs --epsilon.")
        if self.algorithm == "closed_form" and self.adaptation != "head":
            raise InputError(
                "--algorithm=closed_form fits a head alone: add --adaptation=head, or train on "
                "from it with --algorithm=fedadam --closed_form_start=0.5."
            )
        if self.mechanism in NOISED_AT_CLIENTS:
            raise InputError(
                "A trusted server adds the closed-form head's noise, so it does not go with "
                f"--mechanism={self.mechanism}. Use --algorithm=fedadam alone."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditConfig(CanarySettings, FederatedConfig):
    """One federated run with canary clients."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FederatedSweepConfig(SearchSettings, GridSettings, FederatedConfig):
    """Tuning

    These are the settings of `fl.sweep`: those of one run, and the grid or the search.
    """

    charge_tuning: bool = setting(
        False,
        "Run a random search that ε covers, and keep only its best model. It is accounted by "
        "RDP. Trials draw from --grid, or else vary both learning rates.",
    )
    tune_trials: int = setting(
        0, "The mean number of trials under --charge_tuning.", at_least=0, at_most=10**6
    )
    tune_grid: tuple[str, ...] = setting(
        (),
        "An axis like those of --grid, whose value is chosen anew at each of their points, on the "
        "first seed's validation scores. Only the winner runs with the other seeds.",
        may_change=True,
    )
    paper_grid: bool = setting(
        False,
        "In place of --grid, the few-shot paper's two stages. The first has no privacy, and it "
        "chooses the rates of the second.",
        may_change=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.charge_tuning:
            self._check_charged()
        elif self.tune_trials or self.public_validation:
            raise InputError("A search of random trials needs --charge_tuning. Or give a --grid.")

    def _check_charged(self) -> None:
        if self.tune_grid:
            raise InputError("--charge_tuning draws its trials from --grid. Leave out --tune_grid.")
        if self.tune_trials < 2:
            raise InputError("--charge_tuning needs --tune_trials=2 or more.")
        if not self.is_private:
            raise InputError("--charge_tuning needs a private run. Give a finite --epsilon.")
        if self.public_validation and self.validation_clients:
            raise InputError(
                "The users that --validation_clients holds out are private, so --public_validation "
                "would let them choose the winner without noise. Leave out both: trials are then "
                "scored on the training users, with noise."
            )
        if self.mechanism in NOISED_AT_CLIENTS:
            raise InputError(
                f"The server of --mechanism={self.mechanism} sees every trial, so a search "
                "cannot hide the losers from it. Tune on public data, or trust the server."
            )
        if self._has_closed_form or self.simulated_clients_per_round or self.algorithm == "auto":
            raise InputError(
                "--charge_tuning takes neither the closed form, auto, nor a simulated cohort. "
                "Leave them out, or tune without it."
            )
