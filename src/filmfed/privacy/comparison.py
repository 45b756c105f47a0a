"""Prices mechanisms for one deployment, so that they can be compared."""

import dataclasses
import functools
import math
from collections.abc import Callable

from filmfed.errors import InputError
from filmfed.privacy.budget_config import BudgetConfig
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.mechanisms.cyclic import enforce_limits
from filmfed.privacy.mechanisms.distributed import masking_bytes
from filmfed.privacy.mechanisms.mechanism import independent_noise_error
from filmfed.privacy.mechanisms.settings import (
    FOR_EXAMPLES,
    MECHANISMS,
    Deployment,
    planned_mechanism,
)
from filmfed.privacy.plan import Plan, stated_delta
from filmfed.privacy.samplers import CyclicSampler

_BYTES_A_NUMBER = 4
_COHORT_TOLERANCE = 1.01
_FIRST_SHARE = 100  # The search begins at one in this many users.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quote:
    """The privacy, the error and the costs of one mechanism in a deployment.

    Attributes:
      privacy: What a run would state.
      clients_per_round: The cohort, as it was given or solved for.
      noise_on_mean: The result of the function of that name.
      bytes_up: One client's upload, with the keys and shares of any secure aggregation.
      state_bytes: The server's memory for correlated noise.
      trusted: Who must be trusted, in a few words.
    """

    privacy: Guarantee
    clients_per_round: int
    noise_on_mean: float
    bytes_up: int
    state_bytes: int
    trusted: str


def with_delta(config: BudgetConfig) -> BudgetConfig:
    """Returns the config with its δ filled in. Without a population, δ must be given."""
    if config.population:
        delta = stated_delta(config, config.unit, config.population)
        return dataclasses.replace(config, delta=delta)
    if config.delta is None:
        raise InputError("Give --delta, such as 1e-5, or --population, which sets its default.")
    return config


def compare(config: BudgetConfig) -> dict[str, Quote | InputError]:
    """Returns a quote or a refusal for each mechanism, by name.

    If the config names a mechanism, only that one is priced, and its refusal is raised.
    """
    config = with_delta(config)
    if config.mechanism:
        return {config.mechanism: _quote(config, config.mechanism)}
    quotes: dict[str, Quote | InputError] = {}
    for name in MECHANISMS if config.unit == "user" else FOR_EXAMPLES:
        try:
            quotes[name] = _quote(config, name)
        except InputError as refusal:
            quotes[name] = refusal
    return quotes


def _quote(config: BudgetConfig, name: str) -> Quote:
    plan, size = budget_plan(config, name), config.parameters
    guarantee = plan.guarantee()
    assert guarantee
    masking = masking_bytes(int(plan.sample_size))[0] if name == "distributed" else 0
    return Quote(
        privacy=guarantee,
        clients_per_round=int(plan.sample_size),
        noise_on_mean=noise_on_mean(plan, config.client_dropout),
        bytes_up=plan.mechanism.bytes_up(size, _BYTES_A_NUMBER * size) + masking,
        state_bytes=plan.mechanism.state_bytes(size, plan.steps),
        trusted=plan.mechanism.trusted,
    )


def noise_on_mean(plan: Plan, dropout: float) -> float:
    """Returns the standard deviation of the noise in one coordinate of a round's mean.

    It is in clip norms. For correlated noise, it is that of independent noise with the same error
    in the running sum. `dropout` is the chance that a sampled client sends nothing.
    """
    error = plan.prefix_sum_error() or math.nan
    return error / independent_noise_error(plan.sample_size * (1 - dropout), plan.steps)


def budget_plan(config: BudgetConfig, name: str) -> Plan:
    """Returns the plan of the mechanism `name`. The config must have been through `with_delta`."""
    if config.unit == "example" and name not in FOR_EXAMPLES:
        raise InputError(f"For --unit=example, use --mechanism={' or '.join(FOR_EXAMPLES)}.")
    if config.noise_on_mean:
        plan = _plan_for_noise(config, name, config.noise_on_mean)
    else:
        plan = _plan_for_cohort(config, name, config.clients_per_round or config.sampling_rate)
    if isinstance(plan.sampler, CyclicSampler):
        enforce_limits(plan.sampler, plan.steps, config)
    plan.mechanism.check(plan.sampler, plan.noise_multiplier, plan.steps)
    return plan


def _plan_for_cohort(config: BudgetConfig, name: str, cohort: float) -> Plan:
    assert config.delta
    population = config.population or 1
    steps = config.total_rounds or config.steps
    deployment = Deployment.under(
        config,
        settings=config,
        population=population,
        sample_size=cohort,
        steps=steps,
        size=config.parameters,
    )
    plan = Plan(
        unit=config.unit,
        mechanism=planned_mechanism(name, deployment),
        population=population,
        sample_size=cohort,
        steps=steps,
        noise_multiplier=config.noise_multiplier or 1.0,
        delta=config.delta,
    ).priced_by(config.accountant)
    return plan.calibrated(config.epsilon) if config.epsilon else plan


def _plan_for_noise(config: BudgetConfig, name: str, wanted: float) -> Plan:
    assert config.population
    plans: dict[int, Plan] = {}

    @functools.cache
    def noise_of(cohort: int) -> float:
        plans[cohort] = _plan_for_cohort(config, name, cohort)
        return noise_on_mean(plans[cohort], config.client_dropout)

    fewest, most = 1, config.population
    if name == "banded" and config.bands:
        most = max(1, most // config.bands)
    if name == "distributed":
        fewest = min(most, (config.min_honest_clients or 1) + config.corrupt_clients)
    cohort = _smallest_cohort(noise_of, wanted, fewest, most)
    if noise_of(cohort) > wanted:
        best = min(plans, key=noise_of)
        raise InputError(
            f"No cohort was found for --noise_on_mean={wanted:g}. The least was "
            f"{noise_of(best):.3g}, with {best:,} clients. Raise --population or --epsilon, or "
            "lower --total_rounds."
        )
    return plans[cohort]


def _smallest_cohort(
    noise_of: Callable[[int], float], wanted: float, fewest: int, most: int
) -> int:
    """Returns the least cohort with the wanted noise, within 1%, or `most` if none is found.

    Noise falls as the cohort grows, and levels off once users take part many times. Under cyclic
    participation it has ripples, so a smaller cohort than this one may be enough too.
    """
    too_few = enough = max(fewest, most // _FIRST_SHARE)
    while noise_of(too_few) <= wanted:
        if too_few == fewest:
            return fewest
        too_few, enough = max(fewest, too_few // 2), too_few
    while noise_of(enough) > wanted:
        if enough == most:
            return most
        too_few, enough = enough, min(most, 2 * enough)
    while enough > (least := math.ceil(too_few * _COHORT_TOLERANCE)):
        # Between the two, noise is taken to follow a power of the cohort.
        part = math.log(noise_of(too_few) / wanted, noise_of(too_few) / noise_of(enough))
        guess = round(too_few * (enough / too_few) ** part)
        middle = max(least, min(guess, int(enough / _COHORT_TOLERANCE)))
        too_few, enough = (too_few, middle) if noise_of(middle) <= wanted else (middle, enough)
    return enough
