import csv
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filmfed import InputError
from filmfed.privacy import BudgetConfig, Guarantee, compute_budget, statement
from filmfed.privacy.guarantee import rounded_up
from filmfed.privacy.mechanisms.gaussian import Gaussian
from filmfed.privacy.odometer import Odometer
from filmfed.privacy.plan import Plan, make_plan
from filmfed.privacy.settings import PrivacySettings


def epsilon(noise, rate=0.1, steps=10, delta=1e-5, **options):
    config = BudgetConfig(
        noise_multiplier=noise, sampling_rate=rate, steps=steps, delta=delta, **options
    )
    return compute_budget(config).epsilon


@pytest.mark.parametrize("accountant", ["rdp", "pld"])
def test_every_reference_row(shared, accountant):
    with open(shared / "reference" / "accounting.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 24
    for row in rows:
        noise = float(row[f"z_{accountant}"])
        given = (
            {"epsilon": float(row["target_eps"])}
            if row["target_eps"]
            else {"noise_multiplier": noise}
        )
        mechanism = {
            "sampling_rate": float(row["q"]),
            "steps": int(row["steps"]),
            "delta": float(row["delta"]),
        }
        guarantee = compute_budget(BudgetConfig(accountant=accountant, **mechanism, **given))
        # The table's RDP is exact at fractional orders, which dp_accounting bounds from above.
        most = 1.01 if accountant == "rdp" else 1.001
        assert 0.999 <= guarantee.noise_multiplier / noise <= most, row["id"]
        assert 0.999 <= guarantee.epsilon / float(row[f"eps_{accountant}"]) <= most, row["id"]


def test_known_values():
    assert epsilon(1, 1, 1) == pytest.approx(4.377178, rel=1e-3)
    assert epsilon(1.1, 256 / 60000, 14063, accountant="rdp") == pytest.approx(2.596656, rel=1e-3)


@pytest.mark.parametrize(
    ("target", "delta", "rate", "steps", "accountant"),
    [
        (0.05, 1e-3, 0.5, 3, "pld"),
        (1, 1e-5, 1, 50, "pld"),
        (8, 1e-2, 0.02, 300, "pld"),
        (3, 1e-7, 0.1, 99, "rdp"),
        (60, 1e-5, 0.3, 5, "rdp"),
    ],
)
def test_calibration_lands_just_under_the_target(target, delta, rate, steps, accountant):
    config = BudgetConfig(
        epsilon=target, delta=delta, sampling_rate=rate, steps=steps, accountant=accountant
    )
    noise = compute_budget(config).noise_multiplier
    assert 0.99 * target <= epsilon(noise, rate, steps, delta, accountant=accountant) <= target


@settings(derandomize=True, database=None, deadline=None, max_examples=6)
@given(st.floats(1, 5), st.floats(0.01, 0.5), st.integers(1, 200), st.sampled_from(["rdp", "pld"]))
def test_epsilon_grows_with_steps_and_rate_and_falls_with_noise(noise, rate, steps, accountant):
    base = epsilon(noise, rate, steps, accountant=accountant)
    assert epsilon(noise, rate, 2 * steps, accountant=accountant) > base
    assert epsilon(noise, 1.5 * rate, steps, accountant=accountant) > base
    assert epsilon(1.5 * noise, rate, steps, accountant=accountant) < base


@pytest.mark.parametrize("accountant", ["rdp", "pld"])
def test_huge_noise_and_a_large_delta_give_no_negative_epsilon(accountant):
    assert 0 <= epsilon(1e5, 0.5, 1, 0.5, accountant=accountant) < 1e-3


def test_no_type_of_number_makes_a_release_free():
    def plan(number):
        return Plan(
            unit="user",
            population=100,
            sample_size=10,
            steps=20,
            noise_multiplier=number(2),
            full_batch_noise=(number(3),),
            delta=1e-5,
        )

    assert plan(int).epsilon() == plan(np.float32).epsilon() == pytest.approx(plan(float).epsilon())
    assert plan(int).epsilon() > max(epsilon(2, 0.1, 20), epsilon(3, 1, 1))


@pytest.mark.parametrize(("sampler", "expected"), [("poisson", 3.64), ("fixed", 20.1)])
def test_the_true_epsilon_of_the_papers_cifar_100_run(sampler, expected):
    plan = make_plan(
        PrivacySettings(noise_multiplier=5.266, paper_delta=True),
        unit="user",
        mechanism=Gaussian(sampler),
        population=500,
        sample_size=20,
        steps=500,
        simulated_size=100,
    )
    guarantee = plan.guarantee()
    assert guarantee.epsilon == pytest.approx(expected, rel=3e-3)
    assert guarantee.hypothetical.sampling_rate == 0.2
    assert "Hypothetical, NOT this model" in statement(guarantee)
    assert Guarantee.from_dict(guarantee.to_dict()) == guarantee


def test_the_odometer_never_shows_less_than_was_spent():
    plan = Plan(
        unit="user",
        population=9,
        sample_size=9,
        steps=25,
        noise_multiplier=5.0,
        delta=1e-5,
        accountant="rdp",
    )
    odometer = Odometer(plan)
    assert all(odometer.bound([done], 25 - done) >= plan.epsilon([done]) for done in range(1, 26))
    assert odometer.bound([25], 0) == plan.epsilon()


def test_a_large_delta_warns_and_an_impossible_budget_is_refused(capsys):
    options = {"unit": "example", "population": 100, "sample_size": 10, "steps": 5}
    make_plan(PrivacySettings(noise_multiplier=1, delta=0.01), **options)
    assert "not below 1/N" in capsys.readouterr().err
    with pytest.raises(InputError, match="leaves nothing"):
        make_plan(PrivacySettings(epsilon=1), full_batch_noise=[0.5], **options)


def test_a_printed_epsilon_is_never_below_the_true_one():
    assert [rounded_up(value) for value in (1.00001, 7.9992, 8.0, 207.01, math.inf)] == [
        "1.001",
        "8",
        "8",
        "207.1",
        "inf",
    ]
    assert rounded_up(np.float64(1.00001)) == "1.001"
    assert "NOT private" in statement(compute_budget(BudgetConfig(epsilon=math.inf)))
