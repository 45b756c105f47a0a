"""What a federated run sends, and how long its devices take. Frozen weights count apart."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from filmfed.errors import InputError
from filmfed.fl.config import FederatedConfig
from filmfed.fl.parts import Parts
from filmfed.models.catalog import ADAPTATIONS, BACKBONES, HUB, AdaptationSettings, BackboneSettings
from filmfed.privacy.mechanisms.settings import NOISED_AT_CLIENTS, Deployment, planned_mechanism
from filmfed.settings import setting
from filmfed.training.closed_form.means import CALIBRATION_SCALES

if TYPE_CHECKING:
    from filmfed.fl.closed_form import ClosedFormHead
    from filmfed.fl.server import Server
    from filmfed.training.task import Task

_BYTES_A_NUMBER = 4


def _as_in_training(name: str) -> Any:
    field = FederatedConfig.__dataclass_fields__[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CostConfig(AdaptationSettings, BackboneSettings):
    """Deployment"""

    num_classes: int = setting(17, "Outputs of the head. FLAIR has 17.", at_least=1, at_most=10**9)
    population: int = setting(
        41_131, "Users, who all take part in the closed form.", at_least=1, at_most=10**12
    )
    clients_per_round: int = setting(200, "The cohort's size.", at_least=1, at_most=10**12)
    total_rounds: int = setting(5000, "Rounds of the run.", at_least=1, at_most=10**12)
    algorithm: str = _as_in_training("algorithm")
    closed_form_start: float = _as_in_training("closed_form_start")
    refinement_steps: int = _as_in_training("refinement_steps")
    client_rule: str = _as_in_training("client_rule")
    mechanism: str | None = _as_in_training("mechanism")
    compression: str = _as_in_training("compression")
    bits: int | None = _as_in_training("bits")
    kept_fraction: float = _as_in_training("kept_fraction")
    client_epochs_per_round: int = _as_in_training("client_epochs_per_round")
    upload_mbps: float = setting(10.0, "A client's upload rate, in megabits a second.", above=0)
    download_mbps: float = setting(50.0, "A client's download rate.", above=0)
    examples_per_second: float | None = setting(
        None, "How fast a device trains this model. Default: computing is left out.", above=0
    )
    examples_per_client: int = setting(
        16, "Of the client that a round waits for.", at_least=1, at_most=10**9
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "auto":
            raise InputError(
                "What --algorithm=auto sends depends on the data. Price it with `fl-train "
                "--dry_run`, or name an algorithm."
            )
        self.training()  # Refuses what `fl-train` would.

    def training(self) -> FederatedConfig:
        """A run that sends the same."""
        shared = ["algorithm", "closed_form_start", "client_rule", "mechanism", "compression"]
        shared += ["bits", "kept_fraction", "total_rounds", "refinement_steps"]
        values = {name: getattr(self, name) for name in shared}
        return FederatedConfig(adaptation="head", proximal_strength=1.0, **values)


class Traffic(NamedTuple):
    """One client's bytes."""

    up: int
    down: int


def closed_form_traffic(features: int, classes: int, refinement_steps: int) -> Traffic:
    """Up go the statistics. Down come the centre, the whitening, and each head to be refined."""
    whitening, kernel = features + features * features, features * classes
    up, down = whitening + classes + kernel, whitening
    if refinement_steps:
        up += refinement_steps * kernel + len(CALIBRATION_SCALES)
        down += (refinement_steps + 1) * kernel + classes
    return Traffic(_BYTES_A_NUMBER * up, _BYTES_A_NUMBER * down)


def _round_traffic(config: CostConfig, parameters: int) -> Traffic:
    """From the run's own client rule, codec and mechanism."""
    from filmfed.backend import tf
    from filmfed.fl.clients.local_training import LocalTraining
    from filmfed.fl.codecs.encoding import Encoding

    run, weights = config.training(), {"all": tf.TensorSpec([parameters])}
    training = LocalTraining(Parts().client_rule_for(run), run, weights)
    encoding = Encoding(Parts().codec_for(run), training.message, seed=0)
    up, size = encoding.bytes_up, encoding.encoded.size
    if run.mechanism in NOISED_AT_CLIENTS:
        deployment = Deployment(
            settings=run,
            population=config.population,
            sample_size=config.clients_per_round,
            steps=1,
            size=size,
            epsilon=None,
            delta=0.5,
        )
        up = planned_mechanism(run.mechanism_name, deployment).bytes_up(size, up)
    return Traffic(up, _BYTES_A_NUMBER * (parameters + training.shared.size))


def _model(config: CostConfig) -> tuple[str, int, int, int | None]:
    """Its adaptation, and how many features, adapted weights and frozen weights it has."""
    from filmfed.models.backbones.backbone import Architecture, load_extractor

    if config.model_type == HUB:
        return "head", math.prod(load_extractor(config).feature_shape), 0, None
    if not config.training().rounds:
        config = dataclasses.replace(config, adaptation="head")
    outline = Architecture.chosen_by(config).outline
    adapted = outline.adapted(config.chosen_adaptation()).initial
    frozen = sum(math.prod(x.shape) for name, x in outline.specs.items() if name not in adapted)
    trained = sum(value.size for value in adapted.values())
    return config.adaptation, math.prod(outline.output_shape), trained, frozen


def communication_cost(config: CostConfig) -> dict[str, Any]:
    """What a run like this would send, and how long it would take. It needs no weights or data.

    Args:
      config: The model, the recipe, the size of the deployment, and the rates of a device.

    Returns:
      The `communication` object. Its figures for a client and a round are those of one ordinary
      round; the closed form alone counts as one round in which everyone takes part. Totals include
      a closed-form start. Secure aggregation's bytes count apart, but its transfers are timed.
    """
    from filmfed.privacy.mechanisms.distributed import masking_bytes

    run, (adaptation, features, adapted, frozen) = config.training(), _model(config)
    parameters = adapted + (features + 1) * config.num_classes
    one_off = closed_form_traffic(features, config.num_classes, config.refinement_steps)
    if run.rounds:
        rounds, cohort = run.rounds, config.clients_per_round
        epochs, each = config.client_epochs_per_round, _round_traffic(config, parameters)
    else:
        rounds, cohort, epochs, each = 1, config.population, 1, one_off
    has_start = bool(run.rounds and run.closed_form_start)
    start = one_off if has_start else Traffic(0, 0)
    masking = Traffic(*masking_bytes(cohort) if run.mechanism == "distributed" else (0, 0))

    def seconds(traffic: Traffic) -> float:
        return 8e-6 * (traffic.up / config.upload_mbps + traffic.down / config.download_mbps)

    # The clients of a round work at the same time.
    transfer, rate = seconds(each) + seconds(masking), config.examples_per_second
    epoch = config.examples_per_client / rate if rate else None
    per_client = _per_client(parameters, frozen, each)
    download = per_client["backbone_download_bytes"]
    return {
        "model_type": config.model_type,
        "adaptation": adaptation,
        **per_client,
        "parameters_per_round": parameters * cohort,
        "bytes_up_per_round": each.up * cohort,
        "bytes_down_per_round": each.down * cohort,
        "parameters": parameters * cohort * rounds,
        "bytes_up": each.up * cohort * rounds + start.up * config.population,
        "bytes_down": each.down * cohort * rounds + start.down * config.population,
        "transfer_seconds_per_round": transfer,
        "transfer_seconds": transfer * rounds + seconds(start),
        "backbone_download_seconds": download and seconds(Traffic(0, download)),
        "masking_bytes_up_per_client": masking.up,
        "masking_bytes_down_per_client": masking.down,
        "compute_seconds_per_round": epoch and epoch * epochs,
        "compute_seconds": epoch and epoch * (epochs * rounds + int(has_start)),
    }


def cost_table(config: CostConfig) -> list[dict[str, Any]]:
    """`communication_cost` of every pretrained backbone, with every adaptation of the recipe."""
    return [
        communication_cost(
            dataclasses.replace(
                config, model_type=name, adaptation=adaptation, restore_model_path=None
            )
        )
        for name, entry in BACKBONES.items()
        if entry.repository
        for adaptation in (ADAPTATIONS if config.training().rounds else ["head"])
    ]


def _per_client(parameters: int, frozen: int | None, traffic: Traffic) -> dict[str, Any]:
    return {
        "parameters_per_client": parameters,
        "bytes_up_per_client": traffic.up,
        "bytes_down_per_client": traffic.down,
        "backbone_download_bytes": frozen and frozen * _BYTES_A_NUMBER,
    }


def recorded_communication(
    config: FederatedConfig,
    task: "Task",
    rows: Sequence[Mapping[str, Any]],
    server: "Server | None",
    head: "ClosedFormHead | None",
) -> dict[str, Any]:
    """What the cohorts that were really drawn sent and received.

    The bytes that go up are None under a TFF aggregator of the user's own, which may encode them.
    """
    classifier, frozen = task.classifier, None
    if task.extractor and task.extractor.frozen:
        trained = classifier.adapted.initial
        frozen = sum(x.size for name, x in task.extractor.frozen.items() if name not in trained)
    parameters = sum(x.size for x in classifier.initial_weights().values())
    features = math.prod(classifier.feature_shape)
    one_off = closed_form_traffic(features, classifier.num_classes, config.refinement_steps)
    cost = _per_client(parameters, frozen, one_off)
    if server:
        cost |= {"bytes_up_per_client": server.bytes_up, "bytes_down_per_client": server.bytes_down}
    cost["bytes_up"], cost["bytes_down"] = (head.bytes_up, head.bytes_down) if head else (0, 0)
    for way in ("bytes_up", "bytes_down"):
        sent = [row[way] for row in rows]
        cost[way] = None if None in sent else cost[way] + sum(sent)
    return cost
