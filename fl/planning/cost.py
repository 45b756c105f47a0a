"""What a federated run sends, and how long its devices take. Frozen weights count apart."""

import dataclasses
import math
from typing import Any

from filmfed.errors import InputError
from filmfed.fl.parts import Parts
from filmfed.fl.traffic import BYTES_A_NUMBER, Traffic, closed_form_traffic, per_client
from filmfed.models.catalog import ADAPTATIONS, BACKBONES, HUB, AdaptationSettings, BackboneSettings
from filmfed.privacy.mechanisms.settings import NOISED_AT_CLIENTS, Deployment, planned_mechanism
from filmfed.settings import setting
from filmfed.spec.configs.federated import FederatedConfig
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec


def _as_in_training(name: str) -> Any:
    field = FederatedConfig.__dataclass_fields__[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CostConfig(AdaptationSettings, BackboneSettings):
    """Deployment

    These settings describe the deployment whose cost `communication_cost` estimates.
    """

    num_classes: int = setting(
        17,
        "The number of classes, which sets the size of the head. FLAIR has 17.",
        at_least=1,
        at_most=10**9,
    )
    population: int = setting(
        41_131,
        "The number of users. All of them take part in fitting a closed-form head.",
        at_least=1,
        at_most=10**12,
    )
    clients_per_round: int = setting(
        200, "The number of clients in each round.", at_least=1, at_most=10**12
    )
    total_rounds: int = setting(
        5000, "The number of rounds in the run.", at_least=1, at_most=10**12
    )
    algorithm: str | None = _as_in_training("algorithm")
    closed_form_start: float | None = _as_in_training("closed_form_start")
    refinement_steps: int | None = _as_in_training("refinement_steps")
    client_rule: str = _as_in_training("client_rule")
    mechanism: str | None = _as_in_training("mechanism")
    compression: str = _as_in_training("compression")
    bits: int | None = _as_in_training("bits")
    kept_fraction: float = _as_in_training("kept_fraction")
    client_epochs_per_round: int = _as_in_training("client_epochs_per_round")
    upload_mbps: float = setting(10.0, "A client's upload rate, in megabits a second.", above=0)
    download_mbps: float = setting(50.0, "A client's download rate, in megabits a second.", above=0)
    examples_per_second: float | None = setting(
        None,
        "The speed at which a device trains this model. Without it, times are for transfer alone.",
        above=0,
    )
    examples_per_client: int = setting(
        16,
        "The number of examples on the slowest client, which each round waits for.",
        at_least=1,
        at_most=10**9,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "auto":
            raise InputError(
                "What --algorithm=auto sends depends on the data. Price it with `fl-train "
                "--dry_run`, or name an algorithm."
            )
        self.spec()  # Refuses what `fl-train` would.

    def spec(self) -> FederatedSpec:
        """Returns the spec of a run that sends the same."""
        return _request_of(self).spec


def _request_of(config: CostConfig) -> Request:
    """Returns the request of a run that sends the same. It adds no flag that could not act."""
    shared = ["algorithm", "closed_form_start", "client_rule", "mechanism", "compression"]
    shared += ["bits", "kept_fraction", "refinement_steps"]
    values = {name: config.value_of(name) for name in shared}
    if config.algorithm != "closed_form":
        values |= {"total_rounds": config.total_rounds, "proximal_strength": 1.0}
    return Request("fl-train", FederatedConfig(adaptation="head", epsilon=1.0, **values))


def _round_traffic(config: CostConfig, parameters: int) -> Traffic:
    """Returns a client's bytes in a round, by the run's own rule, codec and mechanism."""
    from filmfed.backend import tf
    from filmfed.fl.clients.local_training import LocalTraining
    from filmfed.fl.codecs.encoding import Encoding

    rounds = config.spec().rounds
    weights = {"all": tf.TensorSpec([parameters])}
    training = LocalTraining(Parts().client_rule_for(rounds.client), rounds.client, weights)
    encoding = Encoding(Parts().codec_for(rounds.codec), training.message, seed=0)
    up, size = encoding.bytes_up, encoding.encoded.size
    if config.mechanism in NOISED_AT_CLIENTS:
        deployment = Deployment(
            settings=rounds.mechanism,
            population=config.population,
            sample_size=config.clients_per_round,
            steps=1,
            size=size,
            epsilon=None,
            delta=0.5,
        )
        up = planned_mechanism(str(config.mechanism), deployment).bytes_up(size, up)
    return Traffic(up, BYTES_A_NUMBER * (parameters + training.shared.size))


def _model(config: CostConfig) -> tuple[str, int, int, int | None]:
    """Returns the adaptation's name, and the numbers of features, adapted and frozen weights."""
    from filmfed.models.backbones.backbone import Architecture, load_extractor

    if config.model_type == HUB:
        return "head", math.prod(load_extractor(config).feature_shape), 0, None
    if not config.spec().total_rounds:
        config = dataclasses.replace(config, adaptation="head")
    outline = Architecture.chosen_by(config).outline
    adapted = outline.adapted(config.chosen_adaptation()).initial
    frozen = sum(math.prod(x.shape) for name, x in outline.specs.items() if name not in adapted)
    trained = sum(value.size for value in adapted.values())
    return config.chosen_adaptation().name, math.prod(outline.output_shape), trained, frozen


def communication_cost(config: CostConfig) -> dict[str, Any]:
    """Returns what a run would send, and how long that takes. It needs no weights or data.

    Args:
      config: The model, the recipe, the size of the deployment, and the rates of a device.

    Returns:
      The `communication` object. Its figures for a client and a round are those of one ordinary
      round; the closed form alone counts as one round in which everyone takes part. Totals include
      a closed-form start. Secure aggregation's bytes count apart, but its transfers are timed.
    """
    _request_of(config).announce_unused()
    return _cost(config)


def _cost(config: CostConfig) -> dict[str, Any]:
    from filmfed.privacy.mechanisms.distributed import masking_bytes

    spec = config.spec()
    adaptation, features, adapted, frozen = _model(config)
    parameters = adapted + (features + 1) * config.num_classes
    head = Traffic(0, 0)
    if spec.closed_form:
        head = closed_form_traffic(features, config.num_classes, spec.closed_form.refinement_steps)
    if spec.total_rounds:
        rounds = spec.total_rounds
        cohort = config.clients_per_round
        start = head
        epochs = config.client_epochs_per_round
        each = _round_traffic(config, parameters)
    else:
        rounds = 1
        cohort = config.population
        start = Traffic(0, 0)
        epochs = 1
        each = head
    has_start = bool(spec.total_rounds and spec.closed_form)
    masking = Traffic(*masking_bytes(cohort) if config.mechanism == "distributed" else (0, 0))

    def seconds(traffic: Traffic) -> float:
        return 8e-6 * (traffic.up / config.upload_mbps + traffic.down / config.download_mbps)

    # The clients of a round work at the same time.
    transfer = seconds(each) + seconds(masking)
    rate = config.examples_per_second
    epoch = config.examples_per_client / rate if rate else None
    each_client = per_client(parameters, frozen, each)
    download = each_client["backbone_download_bytes"]
    return {
        "model_type": config.model_type,
        "adaptation": adaptation,
        **each_client,
        "parameters_per_round": parameters * cohort,
        "bytes_up_per_round": each.up * cohort,
        "bytes_down_per_round": each.down * cohort,
        "parameters": parameters * cohort * rounds,
        "bytes_up": each.up * cohort * rounds + start.up * config.population,
        "bytes_down": each.down * cohort * rounds + start.down * config.population,
        "transfer_seconds_per_round": transfer,
        "transfer_seconds": transfer * rounds + seconds(start),
        "backbone_download_seconds": None if download is None else seconds(Traffic(0, download)),
        "masking_bytes_up_per_client": masking.up,
        "masking_bytes_down_per_client": masking.down,
        "compute_seconds_per_round": epoch * epochs if epoch else None,
        "compute_seconds": epoch * (epochs * rounds + int(has_start)) if epoch else None,
    }


def cost_table(config: CostConfig) -> list[dict[str, Any]]:
    """Returns the `communication_cost` of every pretrained backbone with every adaptation."""
    _request_of(config).announce_unused()
    return [
        _cost(
            dataclasses.replace(
                config, model_type=name, adaptation=adaptation, restore_model_path=None
            )
        )
        for name, entry in BACKBONES.items()
        if entry.repository
        for adaptation in (ADAPTATIONS if config.spec().total_rounds else ["head"])
    ]
