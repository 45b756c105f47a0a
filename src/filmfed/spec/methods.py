"""How a model is trained: one frozen value for each method, with the settings that it uses."""

import dataclasses

from filmfed.errors import InputError
from filmfed.privacy.mechanisms.settings import MechanismSettings
from filmfed.spec.groups import FeedbackSettings, LangevinSettings, PateSettings

LARGEST_DEFAULT_BATCH = 1024
MOST_CLOSED_FORM_FEATURES = 4096
# Shares of the closed form's budget, for the centre, the second moments and the class sums.
_UNREFINED_SHARES = (0.1, 0.15, 0.75)
_REFINED_SHARES = (0.055, 0.055, 0.07)
_CALIBRATION_SHARE = 0.02
_LAYER_SHARE = 0.03


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    """An optimizer, of the server or of centralized training.

    Attributes:
      name: "sgd" or "adam", or on a server also "yogi".
      learning_rate: Its first learning rate.
      momentum: The momentum of "sgd".
      decay: The factor by which a server's learning rate shrinks after each round.
    """

    name: str
    learning_rate: float
    momentum: float = 0.0
    decay: float = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClosedFormSpec:
    """A linear head that is solved from a few private means over all records.

    Attributes:
      refinement_steps: The steps of full-batch gradient descent that follow the solution.
      chooses_layer: Whether the records first vote for the layer that it reads.
      share: Its part of the privacy budget. Federated rounds get the rest.
      max_examples: The most examples of one user that it reads.
    """

    refinement_steps: int
    chooses_layer: bool = False
    share: float = 1.0
    max_examples: int | None = None

    @property
    def shares(self) -> tuple[float, ...]:
        """The part of the whole budget that each mean gets, in the order of their release."""
        parts: tuple[float, ...] = _UNREFINED_SHARES
        if self.refinement_steps:
            each = (1 - sum(_REFINED_SHARES) - _CALIBRATION_SHARE) / self.refinement_steps
            parts = (*_REFINED_SHARES, *[each] * self.refinement_steps, _CALIBRATION_SHARE)
        if self.chooses_layer:
            parts = (_LAYER_SHARE, *((1 - _LAYER_SHARE) * part for part in parts))
        return tuple(self.share * part for part in parts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClientSpec:
    """A client's local training.

    Attributes:
      epochs: The passes over its examples in a round.
      batch_size: The examples in a local step.
      max_examples: The most examples that it uses in a round.
      clipnorm: The bound on the norm of each gradient tensor, or 0 for none.
      seed: The public seed of its shuffling and augmentation.
      rule: A name in `CLIENT_RULES`. A user's own rule replaces it and the fields below.
      learning_rate: The learning rate of the first round.
      decay: The factor by which that shrinks after each round.
      momentum: The momentum of local SGD, which starts from zero in each round.
      proximal_strength: FedProx's μ.
    """

    epochs: int
    batch_size: int
    max_examples: int
    clipnorm: float
    seed: int
    rule: str = "sgd"
    learning_rate: float = 0.0
    decay: float = 1.0
    momentum: float = 0.0
    proximal_strength: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class CodecSpec:
    """How a client compresses its message.

    Attributes:
      name: A name in `CODECS`.
      argument: What that codec is built with: its bits, or the fraction that it keeps.
    """

    name: str
    argument: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveClipSpec:
    """Adaptive clipping (Andrew et al., 2021).

    Attributes:
      quantile: The share of updates that the clip aims to leave unchanged.
      learning_rate: How fast the clip moves.
      count_stddev: The noise on the count of unclipped updates. None leaves it to the plan.
    """

    quantile: float
    learning_rate: float
    count_stddev: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RoundsSpec:
    """Federated rounds.

    Attributes:
      total_rounds: How many there are.
      clients_per_round: The cohort's size, or its expected size.
      mechanism: The mechanism, which also samples the cohorts. Its name is filled in.
      client: What each client does.
      codec: How it compresses its message, if it does.
      clip: The bound on the norm of a message, or its first value. None without privacy.
      adaptive_clip: How that bound adapts, if it does.
      simulated_cohort: The size of a larger cohort whose noise on the mean is copied.
      server: The server's optimizer.
      start: The closed-form head from which the rounds start, if they do.
    """

    total_rounds: int
    clients_per_round: int
    mechanism: MechanismSettings
    client: ClientSpec
    codec: CodecSpec | None
    clip: float | None
    adaptive_clip: AdaptiveClipSpec | None
    simulated_cohort: int | None
    server: OptimizerSpec
    start: ClosedFormSpec | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepsSpec:
    """What all the centralized methods that take gradient steps have in common.

    Attributes:
      epochs: The passes over the data.
      batch_size: The expected size of a batch. None leaves it to the number of examples.
      clip: The bound on the norm of an example's gradient, if one is set.
    """

    epochs: int
    batch_size: int | None
    clip: float | None

    def batch_size_for(self, population: int) -> int:
        """Returns the expected size of a batch from so many examples, or refuses a larger one."""
        if self.batch_size and self.batch_size > population:
            raise InputError(
                f"--batch_size={self.batch_size} is more than the {population:,} training "
                "examples. Lower it, or leave it out."
            )
        return self.batch_size or min(population, LARGEST_DEFAULT_BATCH)

    def steps_per_epoch(self, population: int) -> int:
        """Returns the steps in which each of so many examples is sampled about once."""
        sampling_rate = self.batch_size_for(population) / population
        return round(1 / sampling_rate)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescentSpec(StepsSpec):
    """DP-SGD or DP-Adam.

    Attributes:
      optimizer: What is done with the noised mean gradient.
      banded: The settings of banded noise, in place of independent noise.
      feedback: The settings of DP-DFA, which takes the place of backpropagation.
    """

    optimizer: OptimizerSpec
    banded: MechanismSettings | None = None
    feedback: FeedbackSettings | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LangevinSpec(StepsSpec):
    """DP-SGLD. Either `step_size` or `clip` is set, and the budget gives the other."""

    step_size: float | None
    posterior: LangevinSettings


@dataclasses.dataclass(frozen=True)
class PrototypesSpec:
    """A head of private class means, which has no settings."""


CentralMethod = DescentSpec | LangevinSpec | ClosedFormSpec | PrototypesSpec | PateSettings
