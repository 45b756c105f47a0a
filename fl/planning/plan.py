"""From a config and a population to the mechanism, its sampler and its noise."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from filmfed.errors import InputError
from filmfed.fl.config import FederatedConfig
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.settings import Deployment, planned_mechanism, stored_mechanism
from filmfed.privacy.mechanisms.turns import enforce_limits
from filmfed.privacy.plan import Draw, Plan, make_plan
from filmfed.privacy.samplers import CyclicSampler, Sampler
from filmfed.training.closed_form import means

_DEFAULT_QUANTILE = 0.1


def check_cohort(config: FederatedConfig, population: int) -> None:
    for flag in ("clients_per_round", "simulated_clients_per_round"):
        if config.rounds and (getattr(config, flag) or 0) > population:
            raise InputError(
                f"--{flag}={getattr(config, flag)} is more than the {population} training clients."
            )


def federated_plan(
    config: FederatedConfig,
    users: int,
    size: int,
    *,
    mechanism: Mechanism | None = None,
    resolved: Mapping[str, Any] | None = None,
    canaries: int = 0,
    score_share: float = 0.0,
    draw: Draw = Draw.NONE,
) -> tuple[Sampler, Plan | None]:
    """The sampler, and the plan unless the run neither clips nor adds noise.

    Args:
      config: The settings.
      users: The training clients.
      size: The numbers that each adds to the sum.
      mechanism: The user's own.
      resolved: What the run worked out when it first began, which no budget overrides.
      canaries: Further clients, who are sampled at the same rate.
      score_share: Of the budget, for a last full-batch sum that scores the model.
      draw: Whether the users were drawn from more.
    """
    check_cohort(config, users)
    resolved, population = resolved or {}, users + canaries
    growth = population / users
    cohort = config.clients_per_round * population / users if config.rounds else population
    delta = config.delta_for(users)
    if mechanism:
        _check_own(config, mechanism)
    elif not config.rounds:
        mechanism = Gaussian()
    elif stored := resolved.get("mechanism"):
        mechanism = stored_mechanism(stored)
    else:
        deployment = Deployment(
            settings=config,
            population=population,
            sample_size=cohort,
            steps=config.rounds,
            size=size,
            epsilon=config.epsilon,
            noise_multiplier=config.noise_multiplier,
            delta=delta,
            accountant=config.accountant,
            seed=config.seed,
        )
        mechanism = planned_mechanism(config.mechanism_name, deployment)
    sampler = mechanism.sampler(population, cohort)
    if isinstance(sampler, CyclicSampler):
        enforce_limits(sampler, config.rounds, config)
    if not config.clips:
        return sampler, None

    share = config.closed_form_start if config.rounds else 1.0
    shares = [share * part for part in means.shares(config.refinement_steps)] if share else []
    simulated = config.simulated_clients_per_round
    plan = make_plan(
        dataclasses.replace(config, delta=delta),
        unit="user",
        mechanism=mechanism,
        population=population,
        sample_size=sampler.size,
        steps=config.rounds,
        full_batch_shares=[*shares, score_share] if score_share else shares,
        simulated_size=min(simulated * growth, population) if simulated else None,
        stated_noise=resolved.get("noise_multiplier"),
        draw=draw,
    )
    if config.rounds and clip_quantile(config, mechanism):
        split_noise(config, plan)  # Refuses now what cannot be split.
    return plan.sampler, plan


def _check_own(config: FederatedConfig, mechanism: Mechanism) -> None:
    if config.simulated_clients_per_round or config.uses_closed_form:
        raise InputError("Your own mechanism takes no simulated cohort, and no closed-form start.")
    if config.target_unclipped_quantile and not mechanism.allows_adaptive_clip:
        raise InputError("Your own mechanism has a fixed clip: use --target_unclipped_quantile=0.")


def clip_quantile(config: FederatedConfig, mechanism: Mechanism) -> float:
    """0 for a fixed clip."""
    if config.target_unclipped_quantile is None:
        return _DEFAULT_QUANTILE if mechanism.allows_adaptive_clip else 0.0
    return config.target_unclipped_quantile


def split_noise(config: FederatedConfig, plan: Plan) -> tuple[float, float]:
    """The update's multiplier and the count's deviation, which together cost the plan's noise."""
    noise = plan.noise_multiplier
    if not noise:
        return 0.0, 0.0
    count_stddev = config.clipped_count_stddev or max(plan.sample_size / 20, 2 * noise)
    if noise >= 2 * count_stddev:
        raise InputError(
            f"Adaptive clipping at a noise multiplier of {noise:.4g} needs --clipped_count_stddev "
            f"above {noise / 2:.4g}. Raise it, leave it out, or use --target_unclipped_quantile=0."
        )
    return 1 / math.sqrt(noise**-2 - (2 * count_stddev) ** -2), count_stddev
