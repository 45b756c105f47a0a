"""`--algorithm=auto`: a recipe and its settings, from the flags and public facts alone."""

import dataclasses
import math
from typing import Any

from filmfed.fl.config import (
    ClientSettings,
    ClippingSettings,
    CompressionSettings,
    FederatedConfig,
)
from filmfed.fl.parts import Parts
from filmfed.fl.planning.plan import federated_plan
from filmfed.imagesets.dataset import Dataset, Images
from filmfed.imagesets.partition import Federation, can_hold_out, federate
from filmfed.models.catalog import HUB
from filmfed.privacy.mechanisms.settings import NOISED_AT_CLIENTS
from filmfed.training import choice as heads
from filmfed.training.choice import Choice

_OF_ROUNDS = (
    *(field.name for field in dataclasses.fields(ClippingSettings)),
    *(field.name for field in dataclasses.fields(CompressionSettings)),
    *("total_rounds", "simulated_clients_per_round", "augment", "client_rule"),
    *("server_learning_rate", "server_learning_rate_decay", "server_momentum"),
)
_OF_LOCAL_TRAINING = tuple(
    field.name
    for field in dataclasses.fields(ClientSettings)
    if field.name != "max_elements_per_client"
)
_PARTS_OF_ANY_RUN = ("backbone", "evaluator", "metrics")
_MANY_USERS = 10_000
_SIGNAL_FOR_FILM = 100
_START_SHARE = 0.5
_COHORT_ON_FEATURES, _COHORT_ON_IMAGES = 1000, 200
_TURNS_A_USER, _FEWEST_ROUNDS, _MOST_ROUNDS = 20, 100, 2000
_WORTHWHILE_GAIN = 1.05
# The server's rate lets the noise on a logit add up to this, if each feature is about 1. It was
# chosen on held-out users.
_LOGIT_NOISE = 4.0
_LARGEST_STEP = 0.1


def choose(
    config: FederatedConfig, dataset: Dataset, parts: Parts
) -> tuple[Federation, dict[str, Any]]:
    """The clients, of whom it may hold some out, and values for the flags that were left open."""
    choice = Choice(config)
    if not dataset.test and can_hold_out(dataset, config, heads.TEST_FRACTION, config.seed):
        choice.prefer("the data has no test split.", test_fraction=heads.TEST_FRACTION)
    federation = federate(dataset, dataclasses.replace(config, **choice.flags), config.seed)
    _choose_recipe(choice, config, dataset, len(federation.clients), parts)
    choice.announce()
    return federation, choice.flags


def would_do_better(config: FederatedConfig, users: int, parts: Parts) -> bool:
    """Whether a private run on the default algorithm should point to auto."""
    is_default = not (config.is_given("algorithm") or config.mechanism or config.closed_form_start)
    return is_default and not parts.named() and users < _MANY_USERS


def _choose_recipe(
    choice: Choice, config: FederatedConfig, dataset: Dataset, users: int, parts: Parts
) -> None:
    own = parts.model.model or parts.model.backbone
    shape = own.feature_shape if own else heads.feature_shape(config, dataset)
    size = math.prod(shape) * (1 if parts.model.model else dataset.num_classes)
    signal = heads.signal_of(config, "user", users, size)
    obstacle = _obstacle_to_closed_form(config, shape, users, parts)
    if not (parts.model.model or parts.model.adaptation):
        _choose_adaptation(choice, config, dataset, signal, may_adapt=not own)
    config = dataclasses.replace(config, **choice.flags)

    need = obstacle or _need_for_rounds(config)
    if not need:
        choice.set(f"all {users:,} users can take part in each sum.", algorithm="closed_form")
        heads.prefer_refinement(choice, signal)
        return
    choice.set(f"{need}, so the run has rounds.", algorithm="fedavgm")
    if not obstacle and not config.noise_multiplier:
        choice.prefer("rounds do best from a fitted head.", closed_form_start=_START_SHARE)
    if choice.flags.get("closed_form_start", config.closed_form_start):
        heads.prefer_refinement(choice, signal)
    _choose_length(choice, dataclasses.replace(config, **choice.flags), users, parts)
    if not (parts.aggregator or parts.server_optimizer):
        config = dataclasses.replace(config, **choice.flags)
        _choose_noise_and_rate(choice, config, users, math.prod(shape), size, parts)


def _obstacle_to_closed_form(
    config: FederatedConfig, shape: tuple[int, ...], users: int, parts: Parts
) -> str | None:
    if config.is_given("clients_per_round") and config.clients_per_round < users:
        return f"only {config.clients_per_round:,} of the {users:,} users can be reached at once"
    if config.mechanism in NOISED_AT_CLIENTS or config.simulated_clients_per_round:
        return "the closed form cannot be run under these flags"
    names = [*parts.named(), *(name for name, x in parts.tff_fingerprints.items() if x)]
    if own := [name for name in names if name not in _PARTS_OF_ANY_RUN]:
        return f"you gave your own {own[0].replace('_', ' ')}"
    return None if heads.fits_closed_form(shape) else "the features are too many for a closed form"


def _need_for_rounds(config: FederatedConfig) -> str | None:
    if config.chosen_adaptation().adapts_backbone:
        return "the backbone is adapted"
    flags = _OF_ROUNDS if config.personalize_epochs else _OF_ROUNDS + _OF_LOCAL_TRAINING
    given = [
        name for name in flags if config.is_given(name) and getattr(config, name) != "gaussian"
    ]
    given += ["closed_form_start"] if config.closed_form_start else []
    return f"you gave --{given[0]}" if given else None


def _choose_adaptation(
    choice: Choice, config: FederatedConfig, dataset: Dataset, signal: float, *, may_adapt: bool
) -> None:
    # TensorFlow is too slow to import for --help.
    from filmfed.devices.gpus import request_determinism, usable_gpus
    from filmfed.models.backbones.backbone import Architecture

    if config.noise_seed is not None:
        request_determinism()
    may_adapt &= isinstance(dataset.train.source, Images) and config.model_type != HUB
    if signal < _SIGNAL_FOR_FILM:
        choice.prefer("at this noise, training more than the head gains little.", adaptation="head")
    elif not (may_adapt and Architecture.chosen_by(config).outline.count("film")):
        choice.prefer("there are no FiLM layers to train.", adaptation="head")
    elif not usable_gpus():
        choice.prefer("without a GPU, FiLM takes many times as long.", adaptation="head")
    else:
        choice.prefer("there is little noise, and a GPU.", adaptation="film")


def _choose_length(choice: Choice, config: FederatedConfig, users: int, parts: Parts) -> None:
    reads_images = config.chosen_adaptation().adapts_backbone or parts.model.changes_network
    if config.is_given("clients_per_round") and config.clients_per_round > users:
        choice.set("there are no more users than that.", clients_per_round=users)
    most = min(users, _COHORT_ON_IMAGES if reads_images else _COHORT_ON_FEATURES)
    cohort = min(most, config.simulated_clients_per_round or most)
    choice.prefer(
        "a larger cohort would cost more time than it saves noise.", clients_per_round=cohort
    )
    cohort = choice.flags.get("clients_per_round", config.clients_per_round)
    rounds = min(max(math.ceil(_TURNS_A_USER * users / cohort), _FEWEST_ROUNDS), _MOST_ROUNDS)
    choice.prefer(
        f"each user takes part about {rounds * cohort / users:.3g} times.", total_rounds=rounds
    )


def _choose_noise_and_rate(
    choice: Choice, config: FederatedConfig, users: int, width: int, size: int, parts: Parts
) -> None:
    if not config.clips:
        choice.prefer("with momentum, that is plain averaging.", server_learning_rate=0.1)
        return
    choice.prefer("a fixed clip bounds each step.", target_unclipped_quantile=0.0)

    def error_with(**flags: Any) -> float:
        changed = dataclasses.replace(config, **choice.flags | flags)
        _, plan = federated_plan(changed, users, size, mechanism=parts.mechanism)
        return (plan and plan.prefix_sum_error()) or 0.0

    error = error_with()
    is_settled = config.mechanism or parts.mechanism or config.is_given("sampler")
    needs_gaussian = config.target_unclipped_quantile or config.simulated_clients_per_round
    if config.epsilon and not (is_settled or needs_gaussian):
        banded = error_with(mechanism="banded")
        if error > _WORTHWHILE_GAIN * banded:
            choice.set(f"it lowers the error {error / banded:.2f}-fold.", mechanism="banded")
            error = banded
        else:
            choice.set("correlated noise would gain little.", mechanism="gaussian")

    cohort, step = config.clients_per_round, _LARGEST_STEP
    if error:
        noise = error * math.sqrt(width) / (cohort * (1 - config.server_momentum))
        step = min(step, _LOGIT_NOISE / noise)
    rate = float(f"{step / config.l2_norm_clip:.2g}")
    choice.prefer("a higher one would let the noise drown the logits.", server_learning_rate=rate)
