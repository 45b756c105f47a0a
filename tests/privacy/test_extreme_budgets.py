"""Every budget gets a sound ε or a refusal. The truths here are computed without an accountant."""

import math

import dp_accounting
import numpy as np
import pytest
from scipy import integrate, special, stats

from filmfed import InputError
from filmfed.privacy import BudgetConfig, compute_budget
from filmfed.privacy.accounting import epsilon_of
from filmfed.privacy.mechanisms.gaussian import sampled_gaussians
from filmfed.privacy.plan import Plan

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ACCOUNTANTS = ["pld", "rdp"]


def budget(rate, steps, delta, accountant="pld", **given):
    return compute_budget(
        BudgetConfig(sampling_rate=rate, steps=steps, delta=delta, accountant=accountant, **given)
    )


def epsilon(noise, rate, steps, delta, accountant="pld"):
    return budget(rate, steps, delta, accountant, noise_multiplier=noise).epsilon


def sampled(noise, rate, steps):
    return sampled_gaussians(rate, noise, steps)


def log_delta_of_one_step(noise, rate, epsilon):
    """The integral of (P − e^ε Q)₊, taken from where it starts, so that nothing cancels."""
    unsampled = np.logaddexp(0, epsilon + math.log(-math.expm1(-epsilon)) - math.log(rate))
    start = unsampled * noise - 0.5 / noise
    area, _ = integrate.quad(
        lambda x: math.exp(-start * x - x * x / 2) * -math.expm1(-x / noise),
        0,
        40 / max(start, 1),
        epsabs=0,
    )
    return math.log(rate * area) + stats.norm.logpdf(start)


@pytest.mark.parametrize("noise", [0.2, 1, 30, 1e5])
@pytest.mark.parametrize("delta", [1e-7, 1e-30, 1e-300])
def test_one_gaussian_is_priced_exactly_and_from_above(noise, delta):
    stated = epsilon(noise, 1, 1, delta)
    assert log_delta_of_one_step(noise, 1, stated) <= math.log(delta)
    assert log_delta_of_one_step(noise, 1, stated * (1 - 1e-5)) > math.log(delta)
    assert stated < epsilon(noise, 1, 1, delta, "rdp")


@pytest.mark.parametrize(("noise", "rate"), [(0.4, 1e-3), (1, 0.3), (10, 1e-6), (2, 1 - 1e-16)])
@pytest.mark.parametrize("delta", [1e-9, 1e-12, 1e-15, 1e-300])
def test_one_sampled_step_is_priced_from_above(noise, rate, delta):
    stated = epsilon(noise, rate, 1, delta)
    assert log_delta_of_one_step(noise, rate, stated) <= math.log(delta)
    if delta == 1e-9:
        assert log_delta_of_one_step(noise, rate, stated * 0.998) > math.log(delta)


@pytest.mark.parametrize("steps", [10, 1000, 100_000])
@pytest.mark.parametrize("delta", [1e-5, 1e-8, 1e-11, 1e-12, 1e-13, 1e-14, 1e-16])
def test_the_rounding_of_a_long_composition_never_lowers_epsilon(steps, delta):
    """A rate within rounding of 1 is convolved, yet its truth is one Gaussian."""
    stated = epsilon(math.sqrt(steps), 1 - 1e-16, steps, delta)
    assert epsilon(1, 1, 1, delta) <= stated <= epsilon(1, 1, 1, delta, "rdp") * 1.05


def log_delta_of_the_sum(noise, rate, steps, epsilon):
    """A lower bound: the best threshold on the sum of all outputs."""
    deviation = noise * math.sqrt(steps)
    thresholds = np.linspace(0, 12, 2000)[:, None]
    counts = np.arange(200)
    present = special.ndtr(counts / deviation - thresholds) @ stats.binom.pmf(counts, steps, rate)
    return math.log(max(present - math.exp(epsilon) * special.ndtr(-thresholds[:, 0])))


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta", "slack"),
    [(10, 1e-6, 1000, 1e-10, 0.98), (2, 1e-4, 100_000, 1e-5, 0.9)],
)
def test_a_small_rate_is_priced_close_to_an_attack(noise, rate, steps, delta, slack):
    stated = epsilon(noise, rate, steps, delta)
    assert log_delta_of_the_sum(noise, rate, steps, stated) <= math.log(delta)
    assert log_delta_of_the_sum(noise, rate, steps, slack * stated) > math.log(delta)
    assert epsilon(noise, rate, steps, delta, "rdp") > stated


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
@pytest.mark.parametrize("noise", [1e-20, 0.035, 1, 1e7, 1e20])
@pytest.mark.parametrize("rate", [5e-324, 1e-9, 0.5, 1])
def test_an_extreme_mechanism_costs_at_least_one_of_its_steps(accountant, noise, rate):
    once, stated = (epsilon(noise, rate, steps, 1e-300, accountant) for steps in (1, 10**12))
    assert 0 < once <= stated < math.inf
    if 1 <= noise <= 1e7 and rate > 1e-300:
        assert log_delta_of_one_step(noise, rate, once) <= math.log(1e-300)
    assert 0 <= epsilon(noise, rate, 1, 1 - 1e-16, accountant) <= stated


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
def test_steps_too_slight_for_a_float_still_add_up(accountant):
    """The sum of the outputs alone is nearly a Gaussian mechanism at noise z / (q √T) = 1000."""
    assert epsilon(1e7, 0.01, 10**12, 1e-5, accountant) >= epsilon(1001, 1, 1, 1e-5) > 0


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
def test_noise_from_any_other_flag_is_priced_too(accountant):
    def plan(noise):
        sizes = {"population": 10, "sample_size": 1, "steps": 3}
        options = {"delta": 1e-12, "accountant": accountant, "full_batch_noise": (noise,)}
        return Plan(unit="user", noise_multiplier=noise, **sizes, **options)

    assert plan(1e-300).epsilon() == math.inf
    assert 0 < plan(1e308).epsilon() < 0.1


@pytest.mark.parametrize("shape", [0.0, 1.0])
def test_a_search_is_priced_as_the_library_prices_it_but_never_at_0(shape):
    def search(trial):
        return dp_accounting.dp_event.RepeatAndSelectDpEvent(trial, 20.0, shape)

    twice = dp_accounting.SelfComposedDpEvent(search(sampled(4.0763, 0.08192, 500)), 2)
    expected = dp_accounting.rdp.RdpAccountant().compose(twice).get_epsilon(1e-5)
    assert expected <= epsilon_of(twice, 1e-5, "rdp") <= expected * (1 + 1e-6)
    slight = sampled(10, 1e-6, 1000)
    assert epsilon_of(search(slight), 1e-10, "rdp") > epsilon_of(slight, 1e-10, "rdp") > 0
    assert epsilon_of(search(sampled(1e-300, 0.5, 2)), 1e-5, "rdp") == math.inf


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta"),
    [(0.5, 0.1, 5, 1e-2), (0.9, 0.5, 4, 1e-5), (3, 0.05, 900, 1e-6)],
)
def test_ordinary_figures_are_those_of_the_librarys_own_accountants(noise, rate, steps, delta):
    events = [sampled(noise, rate, steps), sampled(noise, rate, 2), sampled(8, 1, 2)]
    event = dp_accounting.ComposedDpEvent(tuple(events))
    by_rdp = dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(delta)
    by_pld = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3).compose(event)
    assert by_rdp <= epsilon_of(event, delta, "rdp") <= by_rdp * (1 + 1e-8)
    assert epsilon_of(event, delta) == pytest.approx(by_pld.get_epsilon(delta), rel=3e-4)


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
@pytest.mark.parametrize(
    ("target", "steps", "delta"), [(1e-300, 1, 0.1), (1e10, 10**9, 1e-5), (1e308, 5, 1e-300)]
)
def test_an_extreme_target_is_met(accountant, target, steps, delta):
    assert 0 <= budget(1, steps, delta, accountant, epsilon=target).epsilon <= target


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"noise_multiplier": 1e308}, "--noise_multiplier must be"),
        ({"noise_multiplier": 1e-300}, "--noise_multiplier must be"),
        ({"noise_multiplier": 1, "delta": 5e-324}, "--delta must be"),
        ({"noise_multiplier": 1, "steps": 10**18}, "fewer steps"),
        ({"epsilon": 1e-300}, "No noise reaches"),
    ],
)
def test_what_cannot_be_priced_is_refused(accountant, changes, message):
    with pytest.raises(InputError, match=message):
        budget(**{"rate": 0.5, "steps": 10, "delta": 1e-20, "accountant": accountant, **changes})
