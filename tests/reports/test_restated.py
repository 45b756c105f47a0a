import dataclasses
import json
import math
from pathlib import Path

import pytest

from filmfed.files import to_json
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.mechanisms.banded import Banded
from filmfed.privacy.mechanisms.blt import BufferedToeplitz
from filmfed.privacy.mechanisms.distributed import DistributedSkellam
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.mechanisms.local import LocalGaussian
from filmfed.privacy.mechanisms.tree import Tree
from filmfed.privacy.plan import Plan
from filmfed.reports.restated import restate

STORED = Path(__file__).parents[1] / "stored" / "format_1" / "finished"
PLAN = Plan(
    unit="example",
    population=100,
    sample_size=20,
    steps=10,
    noise_multiplier=3.0,
    delta=0.01,
    accountant="rdp",
)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"full_batch_noise": (4.0, 8.0)},
        {"full_batch_noise": (4.0,), "steps": 0},
        {"mechanism": Gaussian("fixed")},
        {"mechanism": Tree()},
        {"mechanism": Banded((0.8, 0.6))},
        {"mechanism": BufferedToeplitz(decays=(0.9, 0.5), scales=(0.2, 0.3))},
        {"mechanism": LocalGaussian()},
        {"simulated_size": 100},
    ],
)
def test_restated_epsilon_is_that_of_the_plan_that_ran(changes):
    plan = dataclasses.replace(PLAN, **changes)
    stored = Guarantee.from_dict(json.loads(to_json(plan.guarantee().to_dict())))
    restated = restate(stored)
    assert restate(dataclasses.replace(stored, event=None)) == restated  # As before format 3.
    assert restated.rdp == pytest.approx(dataclasses.replace(plan, delta=1e-5).epsilon())
    assert plan.epsilon() < restated.pld < restated.rdp


def test_discrete_noise_is_restated_by_rdp_alone():
    mechanism = DistributedSkellam(size=100, bits=16, cohort_size=20, min_honest_clients=20)
    plan = dataclasses.replace(PLAN, mechanism=mechanism)
    restated = restate(plan.guarantee())
    assert restated.rdp == dataclasses.replace(plan, delta=1e-5).epsilon()
    assert math.isnan(restated.pld) and "Only RDP" in restated.why_blank


def test_restated_epsilon_lies_in_the_ranges_of_tables_23_and_24():
    """CIFAR-10 at 10 shots and ε = 2, in full batches."""
    plan = dataclasses.replace(PLAN, sample_size=100).calibrated(2)
    restated = restate(plan.guarantee())
    assert 3.56 <= round(restated.rdp, 2) <= 3.60
    assert 3.29 <= round(restated.pld, 2) <= 3.33


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"sampler": "cyclic", "mechanism": None}, "cyclic"),
        ({"mechanism": {"name": "custom"}}, "is not stored"),
        ({"tuning_charged": True}, "tuning"),
        ({"epsilon": 5.0}, "do not give its stated ε"),
    ],
)
def test_what_cannot_be_rebuilt_is_blank_with_a_reason(changes, reason):
    restated = restate(dataclasses.replace(PLAN.guarantee(), event=None, **changes))
    assert math.isnan(restated.rdp) and math.isnan(restated.pld)
    assert reason in restated.why_blank


@pytest.mark.parametrize("name", ["dp_sgd", "film", "closed_form_start", "dp_sgld", "pate"])
def test_a_run_of_the_first_release_is_restated(name):
    stored = json.loads((STORED / name / "result.json").read_text())["privacy"]
    guarantee = Guarantee.from_dict(stored)
    assert restate(guarantee).pld >= 0.999 * guarantee.epsilon
    more = dataclasses.replace(guarantee, epsilon=guarantee.epsilon * 1.002)
    assert restate(more).why_blank


@pytest.mark.parametrize(
    ("accountant", "rate", "noise", "steps", "delta", "stated"),
    [("pld", 1e-4, 2.0, 100_000, 1e-5, 0.06321549), ("rdp", 0.2, 2.44, 500, 500**-1.1, 7.999728)],
)
def test_figures_of_the_first_releases_accountants_are_recognised(
    accountant, rate, noise, steps, delta, stated
):
    plan = Plan(
        unit="user",
        population=1,
        sample_size=rate,
        steps=steps,
        noise_multiplier=noise,
        delta=delta,
        accountant=accountant,
    )
    guarantee = dataclasses.replace(
        plan.guarantee(), epsilon=stated, event=None, secure_noise=False
    )
    assert not restate(guarantee).why_blank
    assert restate(dataclasses.replace(guarantee, steps=steps * 9 // 10)).why_blank
    if accountant == "pld":  # From today's grid, that figure would hide a further charge.
        assert restate(dataclasses.replace(guarantee, secure_noise=True)).why_blank
