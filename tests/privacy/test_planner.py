"""`budget` in the words of a deployment."""

import dataclasses
import json

import pytest

from filmfed import InputError
from filmfed.flags import launcher
from filmfed.privacy import BudgetConfig, Guarantee, compute_budget
from filmfed.privacy.comparison import compare
from filmfed.privacy.mechanisms.settings import MECHANISMS

SMALL = BudgetConfig(population=400, clients_per_round=20, total_rounds=40, epsilon=4)
FLAGS = "budget --population=400 --clients_per_round=20 --total_rounds=40 --epsilon=4"


def printed(capsys, line):
    assert launcher.run(line.split()) == 0
    return capsys.readouterr().out


def test_a_population_gives_what_its_rate_and_default_delta_would():
    by_rate = compute_budget(BudgetConfig(sampling_rate=0.05, steps=40, epsilon=4, delta=1e-5))
    assert compute_budget(SMALL) == dataclasses.replace(
        by_rate, mechanism=by_rate.mechanism | {"population": 400, "sample_size": 20}
    )


def test_every_mechanism_meets_the_budget_and_less_trust_costs_more_noise():
    quotes = compare(SMALL)
    assert list(quotes) == list(MECHANISMS)
    assert all(3.99 < quote.privacy.epsilon <= 4 for quote in quotes.values())
    noise = [quotes[name].noise_on_mean for name in ("banded", "gaussian", "distributed", "local")]
    assert noise == sorted(noise)
    assert noise[1] == pytest.approx(quotes["gaussian"].privacy.noise_multiplier / 20)
    assert quotes["gaussian"].bytes_up == 400_000
    assert quotes["distributed"].bytes_up == 2 * 2**17 + 32 * 3 * 20
    assert (quotes["gaussian"].state_bytes, quotes["blt"].state_bytes) == (0, 2 * 8 * 100_000)
    assert "20 clients of each round are trusted" in quotes["distributed"].privacy.trust


def test_the_table_gives_a_refusal_in_place_of_its_row(capsys):
    lines = printed(capsys, f"{FLAGS} --bits=4 --bands=2").splitlines()
    assert [line.split()[0] for line in lines[1:7]] == [
        *("gaussian", "tree", "banded", "blt", "local", "distributed:")
    ]
    assert "(2)" in lines[3] and "nobody" in lines[5] and "Raise --bits" in lines[6]


def test_json_is_the_privacy_object(capsys):
    alone = json.loads(printed(capsys, f"{FLAGS} --mechanism=blt --json"))
    assert Guarantee.from_dict(alone).mechanism["name"] == "blt"
    together = json.loads(printed(capsys, f"{FLAGS} --bands=2 --json"))
    assert together["mechanism"]["name"] == "gaussian"
    assert together["comparison"]["blt"]["privacy"] == alone


@pytest.mark.parametrize(
    ("mechanism", "wanted"),
    [("gaussian", 0.03), ("tree", 0.1), ("distributed", 0.06), ("local", 1)],
)
def test_the_cohort_that_is_solved_for_is_just_enough(mechanism, wanted):
    def quote(**changes):
        return compare(dataclasses.replace(SMALL, mechanism=mechanism, **changes))[mechanism]

    found = quote(clients_per_round=None, noise_on_mean=wanted)
    assert found == quote(clients_per_round=found.clients_per_round)
    fewer = quote(clients_per_round=int((found.clients_per_round - 1) / 1.01))
    assert found.noise_on_mean <= wanted < fewer.noise_on_mean


def test_given_noise_is_priced_under_any_mechanism():
    quotes = compare(dataclasses.replace(SMALL, epsilon=None, noise_multiplier=2, total_rounds=4))
    assert {quote.privacy.noise_multiplier for quote in quotes.values()} == {2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"population": None}, "Give --population"),
        ({"clients_per_round": 401}, "more than --population"),
        ({"clients_per_round": None}, "either --clients_per_round"),
        ({"total_rounds": None}, "Give --total_rounds"),
        ({"steps": 5}, "not both"),
        ({"sampling_rate": 0.1}, "not --sampling_rate"),
        ({"mechanism": "blt", "bands": 2}, "--bands is for --mechanism=banded"),
        ({"mechanism": "local", "bits": 8}, "--bits is for"),
        ({"mechanism": "banded", "bands": 21}, "The most here is 20"),
        ({"mechanism": "local", "unit": "example"}, "gaussian or banded"),
        ({"mechanism": "blt", "max_participation": 1}, "--max_participation=2 or more"),
        ({"mechanism": "tree", "min_separation": 20}, "above 19"),
        ({"mechanism": "distributed", "corrupt_clients": 20}, "cannot hold"),
        ({"clients_per_round": None, "noise_on_mean": 1e-9}, "Raise --population"),
        *(
            ({"mechanism": name, "total_rounds": 10**9}, "up to 1,000,000 steps")
            for name in ("tree", "banded", "blt")
        ),
        *(({"mechanism": name, "total_rounds": 10**18}, "ewer") for name in MECHANISMS),
    ],
)
def test_what_cannot_be_planned_is_refused_with_the_remedy(changes, message):
    with pytest.raises(InputError, match=message):
        compute_budget(dataclasses.replace(SMALL, **changes))
