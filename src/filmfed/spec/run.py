"""`RunSpec`, which says what a run computes, and `Execution`, which says how.

A spec is its run's identity: two commands are the same run if their specs are equal. A flag that
cannot act leaves no trace in it. Each part of the program gets only the branch that it needs.
"""

import dataclasses

from filmfed.devices.settings import DeviceSettings
from filmfed.imagesets.settings import DataSettings, ExampleSettings, PartitionSettings
from filmfed.models.adaptation import Adaptation
from filmfed.models.catalog import BackboneSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.settings import PrivacySettings
from filmfed.runs.settings import FolderSettings, WorkerSettings
from filmfed.spec.groups import ObjectiveSettings, PublicImageSettings
from filmfed.spec.methods import CentralMethod, ClientSpec, ClosedFormSpec, RoundsSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """The settings that change a run's speed and its place, and its results only by rounding.

    Attributes:
      engine: "batched", or the plain one: "tff" or "tf_privacy".
      folder: Where the run is stored, and how often.
      devices: How a device computes.
      workers: The Ray workers, if there are any.
      physical_batch_size: The most examples in one forward pass, if the user chose that.
      eval_batch_size: The same when a model is scored.
      total_epsilon: The cap on the run's account.
      noise_seed: The secret seed of noise and sampling. No spec holds it.
    """

    engine: str = "batched"
    folder: FolderSettings = dataclasses.field(default_factory=FolderSettings)
    devices: DeviceSettings = dataclasses.field(default_factory=DeviceSettings)
    workers: WorkerSettings = dataclasses.field(default_factory=WorkerSettings)
    physical_batch_size: int | None = None
    eval_batch_size: int | None = None
    total_epsilon: float | None = None
    noise_seed: int | None = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The network, and what of it is trained.

    Attributes:
      backbone: The pretrained network.
      adaptation: `Head`, `FiLM`, `LoRA` or `All`.
      augment: Whether training images are cropped and flipped at random.
      cached_views: How many such views of each image are cached. With 0, each view is new.
      mixed_precision: Whether the backbone runs in bfloat16, which visibly changes its features.
      prompt: If the head starts from the classes' names, the sentence that describes each.
    """

    backbone: BackboneSettings
    adaptation: Adaptation
    augment: bool = False
    cached_views: int = 0
    mixed_precision: bool = False
    prompt: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSpec:
    """A search for hyperparameters.

    Attributes:
      trials: The number of trials, or their mean number if the search is charged.
      is_charged: Whether ε covers the search.
      distribution: The distribution of a charged search's number of trials.
      public_validation: Whether charged trials are scored on a public validation split.
    """

    trials: int
    is_charged: bool
    distribution: str = "geometric"
    public_validation: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """What the runs of both engines have.

    Attributes:
      seed: The public seed of splits, shuffling and initial weights.
      data: Where the data is, and how it is read.
      model: The network.
      privacy: The budget. None for a run that neither clips nor adds noise.
      search: The search for hyperparameters, if there is one.
      audit: The canaries that join the run, if it is audited.
    """

    seed: int
    data: DataSettings
    model: ModelSpec
    privacy: PrivacySettings | None
    search: SearchSpec | None = None
    audit: CanarySettings | None = None

    @property
    def is_private(self) -> bool:
        """Whether the run adds noise. With a noise multiplier of 0 it only clips."""
        return self.privacy is not None and self.privacy.is_private


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringSpec:
    """When and how a model is scored. A finished run can be scored again in another way.

    Attributes:
      interval: The rounds or epochs between scores. With 0, only the final model is scored.
      splits: The splits that are scored at those times.
      fine_tuning: A held-out user's local training, for personalization and for an evaluator.
        With any epochs, each such user is scored again after it.
    """

    interval: int = 0
    splits: tuple[str, ...] = ("validation",)
    fine_tuning: ClientSpec | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FederatedSpec(RunSpec):
    """A run under user-level privacy. `clients` says who they are, and who is held out."""

    clients: PartitionSettings
    method: RoundsSpec | ClosedFormSpec
    scoring: ScoringSpec = dataclasses.field(compare=False)

    @property
    def rounds(self) -> RoundsSpec:
        """The method, for code that runs only when there are rounds."""
        assert isinstance(self.method, RoundsSpec)
        return self.method

    @property
    def total_rounds(self) -> int:
        """The number of rounds, which is 0 for the closed form alone."""
        return self.method.total_rounds if isinstance(self.method, RoundsSpec) else 0

    @property
    def closed_form(self) -> ClosedFormSpec | None:
        """The closed-form head that the run fits, alone or before its rounds."""
        return self.method.start if isinstance(self.method, RoundsSpec) else self.method


@dataclasses.dataclass(frozen=True, kw_only=True)
class StatisticsSpec:
    """The private mean and variance of each channel. A clip of None depends on the features."""

    noise_multiplier: float
    mean_clip: float | None
    square_clip: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadSpec:
    """What lies between a backbone's features and the logits, in centralized training.

    Attributes:
      kind: "linear", "mlp" or "cnn".
      hidden_units: The width of a hidden layer, where there is one.
      normalization: "none", "l2" or "group", which is applied to each example by itself.
      norm_groups: The groups of "group". None leaves them to the features' shape.
      centring_share: The part of the budget that is spent on the features' mean.
      statistics: Private statistics by which each channel is standardised.
    """

    kind: str = "linear"
    hidden_units: int = 0
    normalization: str = "none"
    norm_groups: int | None = None
    centring_share: float = 0.0
    statistics: StatisticsSpec | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CentralSpec(RunSpec):
    """A run under example-level privacy. An attack repeats it for each of its `shadow_models`."""

    examples: ExampleSettings
    head: HeadSpec
    method: CentralMethod
    shadow_models: int = 0
    scoring: ScoringSpec = dataclasses.field(compare=False, default=ScoringSpec())


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSpec:
    """Pretraining of a backbone on public images."""

    seed: int
    data: PublicImageSettings
    backbone: BackboneSettings
    objective: ObjectiveSettings
