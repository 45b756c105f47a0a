import dataclasses
import math

import pytest

from filmfed.privacy.plan import Plan
from filmfed.privacy.samplers import FixedSizeSampler, PoissonSampler
from filmfed.reports.restated import restate

PLAN = Plan(
    unit="example",
    sampler=PoissonSampler(100, 20),
    steps=10,
    noise_multiplier=3.0,
    delta=0.01,
    accountant="rdp",
)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"one_off": (4.0, 8.0)},
        {"one_off": (4.0,), "steps": 0},
        {"sampler": FixedSizeSampler(100, 20)},
        {"simulated_size": 100},
    ],
)
def test_restated_epsilon_is_that_of_the_plan_that_ran(changes):
    plan = dataclasses.replace(PLAN, **changes)
    restated = restate(plan.guarantee())
    assert restated.rdp == pytest.approx(dataclasses.replace(plan, delta=1e-5).epsilon())
    assert plan.epsilon() < restated.pld < restated.rdp


def test_restated_epsilon_lies_in_the_ranges_of_tables_23_and_24():
    """CIFAR-10 at 10 shots and ε = 2, in full batches."""
    plan = dataclasses.replace(PLAN, sampler=PoissonSampler(100, 100)).calibrated(2)
    restated = restate(plan.guarantee())
    assert 3.56 <= round(restated.rdp, 2) <= 3.60
    assert 3.29 <= round(restated.pld, 2) <= 3.33


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"sampler": "cyclic"}, "cyclic"),
        ({"tuning_charged": True}, "tuning"),
        ({"epsilon": 5.0}, "do not give its stated ε"),
    ],
)
def test_what_cannot_be_rebuilt_is_blank_with_a_reason(changes, reason):
    restated = restate(dataclasses.replace(PLAN.guarantee(), **changes))
    assert math.isnan(restated.rdp) and math.isnan(restated.pld)
    assert reason in restated.why_blank
