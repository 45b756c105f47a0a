"""Resolves the flags of a federated command into its spec."""

import dataclasses

from filmfed.imagesets.settings import DataSettings, PartitionSettings
from filmfed.privacy.auditing.canaries import CanarySettings
from filmfed.privacy.mechanisms.settings import MechanismSettings
from filmfed.privacy.settings import PrivacySettings
from filmfed.spec import shared
from filmfed.spec.methods import (
    AdaptiveClipSpec,
    ClientSpec,
    ClosedFormSpec,
    CodecSpec,
    OptimizerSpec,
    RoundsSpec,
)
from filmfed.spec.reader import FlagReader
from filmfed.spec.recipes import LEARNING_RATES, RECIPES, LearningRates, Recipe
from filmfed.spec.run import FederatedSpec, ScoringSpec

_DEFAULT_QUANTILE = 0.1
_DEFAULT_QUANTIZATION_BITS = 4


def federated_spec(flags: FlagReader, *, by_rdp: bool = False) -> FederatedSpec:
    """Returns the spec of `fl-train`.

    Under `--algorithm=auto`, it is the spec that reads every flag which any choice could use.

    Args:
      flags: Those of a `FederatedConfig`.
      by_rdp: Whether only the Rényi accountant can price the run.
    """
    algorithm = flags("algorithm")
    recipe, is_automatic = RECIPES[algorithm], algorithm == "auto"
    has_rounds = recipe.server_optimizer is not None
    privacy = shared.privacy_of(flags, PrivacySettings, by_rdp=by_rdp)
    model = shared.model_of(flags, may_augment=has_rounds, is_automatic=is_automatic)
    rates = LEARNING_RATES[model.adaptation.name]
    if has_rounds and model.adaptation.adapts_backbone and flags("closed_form_start"):
        rates = rates.after_closed_form()
    method: RoundsSpec | ClosedFormSpec
    if has_rounds:
        method = _rounds(flags, recipe, rates, privacy)
    else:
        method = _closed_form(flags, share=1.0)
    if is_automatic:
        shared.closed_form_of(flags)
    is_skewed = flags("partition") in ("dirichlet", "pachinko")
    return FederatedSpec(
        seed=flags("seed"),
        data=flags.group(DataSettings),
        clients=flags.group(PartitionSettings, without=() if is_skewed else ["dirichlet_alpha"]),
        model=model,
        privacy=privacy,
        method=method,
        scoring=ScoringSpec(
            interval=flags.aside("rounds_per_eval") if has_rounds else 0,
            fine_tuning=_fine_tuning(flags.aside, rates),
        ),
    )


def audit_spec(flags: FlagReader) -> FederatedSpec:
    """Returns the spec of `fl-audit`."""
    canaries = flags.group(CanarySettings)
    canaries.check_guesses()
    return dataclasses.replace(federated_spec(flags), audit=canaries)


def sweep_spec(flags: FlagReader) -> FederatedSpec:
    """Returns the spec of one point of `fl-sweep`, or of its charged search."""
    if flags("charge_tuning"):
        flags.aside("grid")
        search = shared.charged_search_of(flags)
        return dataclasses.replace(federated_spec(flags, by_rdp=True), search=search)
    flags.aside("seeds")
    if not any([flags.aside("grid"), flags.aside("tune_grid")]):
        flags.aside("paper_grid")
    return federated_spec(flags)


def _closed_form(flags: FlagReader, share: float) -> ClosedFormSpec:
    most = flags("max_elements_per_client")
    return dataclasses.replace(shared.closed_form_of(flags), share=share, max_examples=most)


def _rounds(
    flags: FlagReader, recipe: Recipe, rates: LearningRates, privacy: PrivacySettings | None
) -> RoundsSpec:
    has_noise = privacy is not None and privacy.is_private
    mechanism = _mechanism(flags, recipe, clips=privacy is not None)
    share = flags("closed_form_start")
    has_own_sampler = "sampler" in flags.own_parts
    return RoundsSpec(
        total_rounds=flags("total_rounds"),
        clients_per_round=0 if has_own_sampler else flags("clients_per_round"),
        mechanism=mechanism,
        client=_client(flags, rates),
        codec=_codec(flags),
        clip=flags("l2_norm_clip") if privacy else None,
        adaptive_clip=_adaptive_clip(flags, mechanism, has_noise) if privacy else None,
        simulated_cohort=flags("simulated_clients_per_round") if has_noise else None,
        server=_server(flags, recipe, rates),
        start=_closed_form(flags, share) if share else None,
    )


def _mechanism(flags: FlagReader, recipe: Recipe, *, clips: bool) -> MechanismSettings:
    """Without privacy, a mechanism still chooses the sampler."""
    if "mechanism" in flags.own_parts or "sampler" in flags.own_parts:
        return MechanismSettings(mechanism="gaussian", client_dropout=flags("client_dropout"))
    name = flags("mechanism", recipe.mechanism)
    unused = ["mechanism"] if name == "gaussian" else ["mechanism", "sampler"]
    if not clips:
        unused += ["buffers", "min_honest_clients", "corrupt_clients"]
    if not (clips and name == "distributed"):
        unused.append("bits")
    return dataclasses.replace(flags.group(MechanismSettings, without=unused), mechanism=name)


def _adaptive_clip(
    flags: FlagReader, mechanism: MechanismSettings, has_noise: bool
) -> AdaptiveClipSpec | None:
    default = _DEFAULT_QUANTILE if mechanism.mechanism == "gaussian" else 0.0
    if not (quantile := flags("target_unclipped_quantile", default)):
        return None
    return AdaptiveClipSpec(
        quantile=quantile,
        learning_rate=flags("clip_learning_rate"),
        count_stddev=flags("clipped_count_stddev") if has_noise else None,
    )


def _local_schedule(flags: FlagReader, epochs: int) -> ClientSpec:
    """Returns what a client does under any rule."""
    return ClientSpec(
        epochs=epochs,
        batch_size=flags("client_batch_size"),
        max_examples=flags("max_elements_per_client"),
        clipnorm=flags("client_clipnorm"),
        seed=flags("client_datasets_random_seed", flags("seed")),
    )


def _client(flags: FlagReader, rates: LearningRates) -> ClientSpec:
    schedule = _local_schedule(flags, flags("client_epochs_per_round"))
    if "client_rule" in flags.own_parts:
        return schedule
    return dataclasses.replace(
        schedule,
        rule=flags("client_rule"),
        learning_rate=flags("client_learning_rate", rates.client),
        decay=flags("client_learning_rate_decay"),
        momentum=flags("client_momentum"),
        proximal_strength=flags("proximal_strength"),
    )


def _fine_tuning(flags: FlagReader, rates: LearningRates) -> ClientSpec | None:
    epochs = flags("personalize_epochs")
    if not epochs and "evaluator" not in flags.own_parts:
        return None
    rate = flags("personalize_learning_rate")
    return dataclasses.replace(
        _local_schedule(flags, epochs),
        learning_rate=flags("client_learning_rate", rates.client) if rate is None else rate,
        momentum=flags("client_momentum"),
        proximal_strength=flags("proximal_strength"),
    )


def _codec(flags: FlagReader) -> CodecSpec | None:
    name = flags("compression")
    if name == "none":
        return None
    if name == "quantize":
        return CodecSpec(name=name, argument=flags("bits", _DEFAULT_QUANTIZATION_BITS))
    return CodecSpec(name=name, argument=flags("kept_fraction"))


def _server(flags: FlagReader, recipe: Recipe, rates: LearningRates) -> OptimizerSpec:
    name, decay = str(recipe.server_optimizer), flags("server_learning_rate_decay")
    if "server_optimizer" in flags.own_parts:
        return OptimizerSpec(name="own", learning_rate=1.0, decay=decay)
    return OptimizerSpec(
        name=name,
        learning_rate=flags(
            "server_learning_rate", 1.0 if name == "sgd" else rates.adaptive_server
        ),
        momentum=flags("server_momentum") if recipe.has_momentum else 0.0,
        decay=decay,
    )
