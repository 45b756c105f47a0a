"""Correlated noise against jax_privacy 2.0.0: a few of its figures here, and all in ../shared."""

import json
import math

import dp_accounting
import numpy as np
import pytest
from dp_accounting.dp_event import RepeatAndSelectDpEvent
from dp_accounting.rdp import RdpAccountant

from filmfed.privacy import BudgetConfig, compute_budget
from filmfed.privacy.accounting import epsilon_of
from filmfed.privacy.mechanisms import toeplitz
from filmfed.privacy.mechanisms.banded import Banded, optimized_bands, square_root_bands
from filmfed.privacy.mechanisms.blt import BufferedToeplitz
from filmfed.privacy.mechanisms.gaussian import sampled_gaussians
from filmfed.privacy.mechanisms.settings import Deployment, MechanismSettings
from filmfed.privacy.plan import Plan

EXACT, OPTIMIZED = 1e-6, 5e-3


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference" / "correlated_noise.json").read_text())


def budget(users, per_round, rounds, epsilon, **settings):
    sizes = {"population": users, "clients_per_round": per_round, "total_rounds": rounds}
    return compute_budget(BudgetConfig(epsilon=epsilon, paper_delta=True, **sizes, **settings))


def figures(column, rounds, separation, participations):
    weights = toeplitz.noise_weights(column, rounds)
    sensitivity = toeplitz.sensitivity(column, rounds, separation, participations)
    return {
        "sensitivity": sensitivity,
        "max_column_norm": np.linalg.norm(column),
        "unit_rmse": toeplitz.rms_error(weights),
        "unit_max_error": np.linalg.norm(weights),
        "rmse": sensitivity * toeplitz.rms_error(weights),
        "max_error": sensitivity * np.linalg.norm(weights),
    }


def column_of(row, rounds):
    """The reference's own column where it is listed whole, and the tolerance that goes with it."""
    if row["strategy"] == "blt":
        blt = BufferedToeplitz(decays=tuple(row["decay"]), scales=tuple(row["scale"]))
        return blt.column(rounds), EXACT
    if row["strategy"] != "optimized_banded_toeplitz":
        return square_root_bands(row["bands"]), EXACT
    if "coefficients" in row:
        return row["coefficients"], EXACT
    return optimized_bands(row["bands"], rounds), OPTIMIZED


def our_blt_error(rounds, separation, buffers):
    deployment = Deployment(
        settings=MechanismSettings(buffers=buffers),
        population=separation,
        sample_size=1,
        steps=rounds,
        size=1,
        epsilon=None,
        delta=1e-5,
    )
    blt = BufferedToeplitz.planned_for(deployment)
    return blt.prefix_sum_error(blt.sampler(separation, 1), 1.0, rounds)


def test_a_few_strategies():
    square_root = figures(square_root_bands(205), 5000, 205, 25)
    assert square_root["sensitivity"] == pytest.approx(8.288922397, rel=EXACT)
    assert square_root["unit_rmse"] == pytest.approx(3.416103410, rel=EXACT)
    blt = BufferedToeplitz(decays=(0.9905708826416427,), scales=(0.21901797261410283,))
    assert blt.sensitivity(blt.sampler(41_131, 200), 5000) == pytest.approx(10.50094473, rel=EXACT)
    assert blt.unit_error(5000) == pytest.approx(2.622323706, rel=EXACT)
    assert optimized_bands(4, 16) == pytest.approx([0.79488, 0.43843, 0.32927, 0.25986], abs=1e-4)
    assert our_blt_error(1000, 100, 2) == pytest.approx(12.19385, rel=OPTIMIZED)


@pytest.mark.parametrize(
    ("sizes", "settings", "noise", "error"),
    [
        ((500, 100, 500, 8), {"mechanism": "gaussian"}, 2.25407, 35.6756),
        ((500, 100, 500, 8), {"mechanism": "banded"}, 3.10182, 35.0709),
        ((500, 100, 500, 8), {"mechanism": "blt"}, 0.477932, 36.9239),
        ((500, 100, 500, 8), {"mechanism": "tree"}, None, 35.6756 / 0.540930),
        ((41_131, 200, 5000, 2), {"mechanism": "banded", "bands": 16}, 2.94093, 38.3918),
    ],
)
def test_a_few_deployments(sizes, settings, noise, error):
    guarantee = budget(*sizes, **settings)
    assert guarantee.prefix_sum_error == pytest.approx(error, rel=OPTIMIZED)
    assert not noise or guarantee.noise_multiplier == pytest.approx(noise, rel=OPTIMIZED)


def test_every_strategy(reference):
    for case in reference["strategies"]:
        rounds, *limits = case["rounds"], case["min_separation"], case["participations"]
        for row in case["rows"]:
            column, tolerance = column_of(row, rounds)
            ours = figures(column, rounds, *limits)
            assert ours == pytest.approx({name: row[name] for name in ours}, rel=tolerance), row
            listed = row.get("coefficients") or row["first_coefficients"]
            assert column[: len(listed)] == pytest.approx(listed, rel=tolerance)
            if row["strategy"] == "blt":
                error = our_blt_error(rounds, limits[0], row["buffers"])
                assert error == pytest.approx(row["rmse"], rel=OPTIMIZED), row
            elif row["strategy"] == "optimized_banded_toeplitz":
                error = figures(optimized_bands(row["bands"], rounds), rounds, *limits)["rmse"]
                assert error == pytest.approx(row["rmse"], rel=OPTIMIZED), row


@pytest.mark.parametrize("index", range(4))
def test_every_deployment_without_sampling(reference, index):
    case, summary = reference["end_to_end"][index], reference["summary"][index]
    sizes = [case[name] for name in ("users", "per_round", "rounds", "epsilon")]
    noise = compute_budget(BudgetConfig(epsilon=sizes[3], delta=case["delta"])).noise_multiplier
    assert noise == pytest.approx(case["z_single_gaussian"], rel=OPTIMIZED)
    errors = {"tree_own_calculation": budget(*sizes, mechanism="tree").prefix_sum_error}
    for row in case["unamplified"]:
        if row["strategy"] == "blt":
            guarantee = budget(*sizes, mechanism="blt", buffers=row["buffers"])
            assert guarantee.delta == pytest.approx(case["delta"])
            stored = guarantee.mechanism
            row = row | {"decay": stored["decays"], "scale": stored["scales"]}
            assert guarantee.prefix_sum_error == pytest.approx(row["error"], rel=OPTIMIZED)
        column, _ = column_of(row, case["rounds"])
        ours = figures(column, case["rounds"], case["min_separation"], case["participations"])
        assert noise * ours["sensitivity"] == pytest.approx(row["noise_stddev"], rel=OPTIMIZED)
        assert noise * ours["rmse"] == pytest.approx(row["error"], rel=OPTIMIZED)
        assert noise * ours["max_error"] == pytest.approx(row["max_error"], rel=OPTIMIZED)
        name = row["strategy"].replace("_banded_toeplitz", "").replace("banded_", "")
        errors[f"unamplified_{name}"] = noise * ours["rmse"]
    for name, error in errors.items():
        gain = summary["error_poisson_independent"] / error
        assert gain == pytest.approx(summary["gain"][name], rel=OPTIMIZED), name


@pytest.mark.parametrize("index", range(4))
def test_every_deployment_with_sampling(reference, index):
    case, summary = reference["end_to_end"][index], reference["summary"][index]
    sizes = [case[name] for name in ("users", "per_round", "rounds", "epsilon")]
    square_root, by_rdp = {}, []
    for row in case["amplified"]:
        bands = row["bands"]
        pld, rdp = (
            budget(*sizes, mechanism="banded", bands=bands, accountant=name)
            for name in ("pld", "rdp")
        )
        plan = Plan(
            unit="user",
            mechanism=Banded(tuple(square_root_bands(bands))),
            population=sizes[0],
            sample_size=sizes[1],
            steps=sizes[2],
            noise_multiplier=pld.noise_multiplier,
            delta=pld.delta,
        )
        rate = row["sampling_probability"]
        assert plan.event().events == (
            sampled_gaussians(rate, pld.noise_multiplier, row["compositions"]),
        )
        square_root[bands] = plan.prefix_sum_error()
        by_rdp.append(rdp.prefix_sum_error)
        weights = toeplitz.noise_weights(pld.mechanism["coefficients"], sizes[2])
        ours = {
            "z_pld": pld.noise_multiplier,
            "z_rdp": rdp.noise_multiplier,
            "optimized_error": pld.prefix_sum_error,
            "optimized_normalized_rmse": toeplitz.rms_error(weights),
            "optimized_normalized_max_error": np.linalg.norm(weights),
            "square_root_error": square_root[bands],
            "square_root_normalized_rmse": square_root[bands] / pld.noise_multiplier,
        }
        assert ours == pytest.approx({name: row[name] for name in ours}, rel=OPTIMIZED), bands

    independent, best = (budget(*sizes, mechanism=name) for name in ("gaussian", "banded"))
    ours = {
        "z_poisson_independent": independent.noise_multiplier,
        "error_poisson_independent": independent.prefix_sum_error,
        "best_bands": best.mechanism["bands"],
        "z_best": best.noise_multiplier,
        "error_best": best.prefix_sum_error,
        "square_root_best_bands": min(square_root, key=square_root.get),
        "amplified_optimized_gain_with_rdp_on_both_sides": by_rdp[0] / min(by_rdp),
        "amplified_optimized": independent.prefix_sum_error / best.prefix_sum_error,
        "amplified_square_root": independent.prefix_sum_error / min(square_root.values()),
    }
    theirs = summary | summary["gain"]
    assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=OPTIMIZED)


def test_every_search(reference):
    delta = 41_131**-1.1
    for row in reference["search_accounting"]["rows"]:
        run = sampled_gaussians(200 / 41_131, row["z"], 5000)
        events = {
            name: RepeatAndSelectDpEvent(run, row["mean_runs"], shape)
            for name, shape in {"logarithmic": 0, "geometric": 1, "poisson": math.inf}.items()
        }
        events["epsilon_one_run"] = run
        events["ten_runs_composed"] = dp_accounting.SelfComposedDpEvent(run, 10)
        for name, event in events.items():
            ours = epsilon_of(event, delta, "rdp")
            assert ours == pytest.approx(RdpAccountant().compose(event).get_epsilon(delta))
            # Since the reference was made, dp_accounting bounds fractional orders from above.
            assert 1 - EXACT <= ours / row[name] <= 1.025, name
