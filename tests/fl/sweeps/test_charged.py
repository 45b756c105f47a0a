"""A sweep whose tuning is inside ε."""

import dataclasses
import stat
from unittest import mock

import dp_accounting
import numpy as np
import pytest
from dp_accounting.dp_event import RepeatAndSelectDpEvent

from filmfed import InputError, fl
from filmfed.imagesets import from_arrays
from filmfed.models.classifier import Model
from filmfed.privacy.search import Search
from filmfed.privacy.secret import Secret
from filmfed.reports.runs import read_runs
from filmfed.training.search import ChargedSearch
from tests.fl import small

CHARGED = {"charge_tuning": True, "tune_trials": 4, "epsilon": 6, "delta": 1e-4}


def config_of(folder, **settings):
    return small.config(folder, fl.FederatedSweepConfig, **CHARGED | settings)


def search_of(folder, dataset, **settings):
    """Returns the search that a sweep would run."""
    with mock.patch("filmfed.training.lifecycle.run_to_end", lambda run, request, search: search):
        return fl.sweep(config_of(folder, **settings), dataset)


def test_the_whole_search_costs_the_budget_and_only_the_winner_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(Search, "draw_count", lambda *_: 2)
    config = config_of(tmp_path)
    result = fl.sweep(config, small.vectors())
    privacy = result["privacy"]
    step = dp_accounting.GaussianDpEvent(privacy["noise_multiplier"])
    rounds = dp_accounting.SelfComposedDpEvent(dp_accounting.PoissonSampledDpEvent(0.5, step), 3)
    score = dp_accounting.GaussianDpEvent(*privacy["one_off_noise_multipliers"])
    event = RepeatAndSelectDpEvent(dp_accounting.ComposedDpEvent([rounds, score]), 4, 1)
    epsilon = dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(1e-4)
    assert 5.99 < epsilon <= privacy["epsilon"] <= 6 and privacy["tuning_charged"]
    assert set(result["tuning"]["settings"]) == {"server_learning_rate", "client_learning_rate"}
    assert len(result.history) == 1 and "seconds" not in result.history
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"checkpoints", "release"}
    assert "ε covers a geometric number" in (tmp_path / "model_card.md").read_text("utf-8")
    found = read_runs([str(tmp_path)])
    assert found.runs[0].guarantee.tuning_charged and not found.problems

    assert fl.sweep(config, small.vectors()) == result
    with pytest.raises(InputError, match="grid changed"):
        fl.sweep(dataclasses.replace(config, grid=("l2_norm_clip=1,2",)), small.vectors())
    for path in (tmp_path / "result.json", max(tmp_path.glob("checkpoints/step-*"))):
        path.unlink()
    config = dataclasses.replace(config, epsilon=11)
    assert fl.sweep(config, small.vectors())["privacy"]["epsilon"] > 8


def test_the_number_of_trials_outlives_an_interruption_and_the_best_wins(tmp_path, monkeypatch):
    tried, draws, trial = [], iter([4, 1]), ChargedSearch._trial
    monkeypatch.setattr(Search, "draw_count", lambda *_: next(draws))

    def recorded(*call):
        tried.append(trial(*call))
        return tried[-1]

    monkeypatch.setattr(ChargedSearch, "_trial", mock.Mock(side_effect=KeyboardInterrupt))
    settings = {"mechanism": "blt", "public_validation": True, "epsilon": 300}
    config = config_of(tmp_path, grid=("server_learning_rate=0,0.5",), **settings)
    with pytest.raises(KeyboardInterrupt):
        fl.sweep(config, small.vectors())
    (secret,) = tmp_path.glob("checkpoints/secret-*")
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    monkeypatch.setattr(ChargedSearch, "_trial", recorded)
    result = fl.sweep(config, small.vectors())
    assert len(tried) == 4 and not secret.exists()
    assert {point["server_learning_rate"] for _, point, _ in tried} == {0, 0.5}
    assert result["tuning"]["settings"] == {"server_learning_rate": 0.5}
    assert result["validation"]["accuracy"] == pytest.approx(max(score for score, *_ in tried))
    assert not result["privacy"]["one_off_noise_multipliers"]


def test_a_user_moves_the_score_by_at_most_1_under_noise_that_is_paid_for(tmp_path):
    arrays, weights = small.vector_arrays([3, 3, 3, 3, 60]), {"head.bias": np.zeros(3, "f4")}
    weights["head.weight"] = np.eye(6, 3, dtype="f4")
    fewer = {name: x[:12] if name.endswith("train") else x for name, x in arrays.items()}
    budget = {"epsilon": None, "noise_multiplier": 2}
    larger, smaller = (
        search_of(tmp_path / "run", from_arrays(each), **budget) for each in (arrays, fewer)
    )
    model = Model(larger.task.classifier, weights)
    assert 0.9 < larger._score(model, Secret(0)) - smaller._score(model, Secret(0)) <= 1 + 1e-9
    scores = [smaller._score(model, Secret(seed)) for seed in range(40)]
    assert np.std(scores) == pytest.approx(smaller.plan.full_batch_noise[-1], rel=0.25)


def test_with_a_single_label_the_better_model_has_the_better_score(tmp_path):
    settings = {"epsilon": None, "noise_multiplier": 2, "binary_label": "0"}
    search = search_of(tmp_path / "run", small.vectors([3] * 8), **settings)

    def score(kernel):
        weights = {"head.weight": kernel, "head.bias": np.float32([-2])}
        return search._score(Model(search.task.classifier, weights), Secret(0))

    finds_it, never_does = np.eye(6, 1, dtype="f4"), np.zeros((6, 1), "f4")
    assert score(finds_it) - score(never_does) == pytest.approx(8 / 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": ("epsilon=1,2",)}, "Every charged trial must cost the same"),
        ({"grid": ("total_rounds=1,2",)}, "Every charged trial must cost the same"),
        ({"grid": ("clip_learning_rate=0.1,-1",)}, "above 0"),
        ({"clipped_count_stddev": 0.1}, "--clipped_count_stddev"),
        ({"mechanism": "local"}, "sees every trial"),
        ({"mechanism": "distributed"}, "sees every trial"),
        ({"algorithm": "closed_form"}, "closed form"),
        ({"simulated_clients_per_round": 6}, "simulated cohort"),
        ({"epsilon": float("inf")}, "finite --epsilon"),
        ({"tune_trials": 1}, "--tune_trials=2 or more"),
        ({"charge_tuning": False}, "needs --charge_tuning"),
    ],
)
def test_what_the_bound_does_not_cover_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fl.sweep(config_of(tmp_path / "run", **settings), small.vectors())
    assert not list(tmp_path.iterdir())


def test_a_callback_would_see_the_losers_and_is_refused(tmp_path):
    with pytest.raises(InputError, match="callback"):
        fl.sweep(config_of(tmp_path), small.vectors(), callback=print)
