"""From a federated spec and a population to the mechanism, its sampler and its noise."""

import math
from collections.abc import Mapping
from typing import Any

from filmfed.errors import InputError
from filmfed.privacy.mechanisms.cyclic import enforce_limits
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.mechanisms.settings import Deployment, planned_mechanism, stored_mechanism
from filmfed.privacy.plan import Draw, Plan, make_plan
from filmfed.privacy.samplers import CyclicSampler, Sampler
from filmfed.privacy.search import SCORE_SHARE
from filmfed.spec.methods import AdaptiveClipSpec, RoundsSpec
from filmfed.spec.run import FederatedSpec


def check_cohort(rounds: RoundsSpec, population: int) -> None:
    """Refuses a cohort, real or simulated, that is larger than the population."""
    sizes = {
        "clients_per_round": rounds.clients_per_round,
        "simulated_clients_per_round": rounds.simulated_cohort or 0,
    }
    for flag, size in sizes.items():
        if size > population:
            raise InputError(f"--{flag}={size} is more than the {population} training clients.")


def federated_plan(
    spec: FederatedSpec,
    users: int,
    size: int,
    *,
    mechanism: Mechanism | None = None,
    resolved: Mapping[str, Any] | None = None,
    draw: Draw = Draw.NONE,
) -> tuple[Sampler, Plan | None]:
    """Calibrates a run's noise.

    Args:
      spec: The run. Its canaries are further clients, who are sampled at the same rate.
      users: The number of training clients.
      size: The numbers that each of them adds to the sum.
      mechanism: The user's own, in place of the spec's.
      resolved: What the run worked out when it first began, which no budget overrides.
      draw: Whether the users were drawn from more.

    Returns:
      The sampler of the cohorts, and the plan unless the run neither clips nor adds noise.
    """
    resolved = resolved or {}
    population = users + (spec.audit.canaries if spec.audit else 0)
    # The canaries change neither δ nor the rate at which a real user is sampled.
    budget = spec.privacy.changed(delta=spec.privacy.delta_for(users)) if spec.privacy else None
    cohort, simulated = float(population), None
    if isinstance(rounds := spec.method, RoundsSpec):
        check_cohort(rounds, users)
        cohort = rounds.clients_per_round * population / users
        if rounds.simulated_cohort:
            simulated = min(rounds.simulated_cohort * (population / users), population)
        if not mechanism and resolved.get("mechanism"):
            mechanism = stored_mechanism(resolved["mechanism"])
        if not mechanism:
            deployment = Deployment.under(
                budget,
                settings=rounds.mechanism,
                population=population,
                sample_size=cohort,
                steps=rounds.total_rounds,
                size=size,
                seed=spec.seed,
            )
            mechanism = planned_mechanism(str(rounds.mechanism.mechanism), deployment)
    else:
        mechanism, cohort = Gaussian(), population
    sampler = mechanism.sampler(population, cohort)
    if isinstance(sampler, CyclicSampler):
        enforce_limits(sampler, spec.total_rounds, spec.rounds.mechanism)
    if not budget:
        return sampler, None

    shares = list(spec.closed_form.shares if spec.closed_form else ())
    if spec.search and not spec.search.public_validation:
        shares.append(SCORE_SHARE)
    plan = make_plan(
        budget,
        unit="user",
        mechanism=mechanism,
        population=population,
        sample_size=sampler.size,
        steps=spec.total_rounds,
        full_batch_shares=shares,
        simulated_size=simulated,
        stated_noise=resolved.get("noise_multiplier"),
        draw=draw,
    )
    return plan.sampler, plan


def adaptive_clip_of(rounds: RoundsSpec, plan: Plan) -> AdaptiveClipSpec | None:
    """Returns how the clip adapts. Under a user's own mechanism it may have to stay fixed."""
    return rounds.adaptive_clip if plan.mechanism.allows_adaptive_clip else None


def split_noise(clip: AdaptiveClipSpec, plan: Plan) -> tuple[float, float]:
    """Shares the plan's noise between the updates and the count of unclipped ones.

    Returns:
      The updates' noise multiplier, and the count's standard deviation. Together they cost what
      the plan's multiplier does.
    """
    noise = plan.noise_multiplier
    if not noise:
        return 0.0, 0.0
    count_stddev = clip.count_stddev or max(plan.sample_size / 20, 2 * noise)
    if noise >= 2 * count_stddev:
        raise InputError(
            f"Adaptive clipping at a noise multiplier of {noise:.4g} needs --clipped_count_stddev "
            f"above {noise / 2:.4g}. Raise it, leave it out, or use --target_unclipped_quantile=0."
        )
    return 1 / math.sqrt(noise**-2 - (2 * count_stddev) ** -2), count_stddev


def check_noise_can_be_split(spec: FederatedSpec, plan: Plan | None) -> None:
    """Refuses now an adaptive clip whose count would take all of the plan's noise."""
    if plan and spec.total_rounds and (clip := adaptive_clip_of(spec.rounds, plan)):
        split_noise(clip, plan)
