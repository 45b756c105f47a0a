import json

import numpy as np
import pytest

from filmfed.centralized import train, tuning
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.run import CentralTraining
from filmfed.privacy.accounting import epsilon_of
from filmfed.privacy.plan import Plan
from filmfed.privacy.search import Search
from filmfed.privacy.secret import Secret
from filmfed.runs.disclosure import DataFacts
from filmfed.training.search import ChargedSearch
from tests.centralized.small import blobs, config_of, flat, interrupt, job_of, stored_weights

CHARGED = {"epsilon": 4, "tune_trials": 3, "charge_tuning": True}


def trials_run(monkeypatch):
    seen, fit = [], Descent.fit
    monkeypatch.setattr(Descent, "fit", lambda self: seen.append(self) or fit(self))
    return seen


def test_the_papers_protocol_tunes_on_a_split_resumes_and_retrains_on_all(tmp_path, monkeypatch):
    settings, data = {"noise_multiplier": 1, "tune_trials": 2, "uncharged_tuning": True}, blobs(12)
    few_epochs = {"epochs": tuning.import_optuna().distributions.IntDistribution(1, 5)}
    space = tuning.search_space
    monkeypatch.setattr(tuning, "search_space", lambda *a, **k: space(*a, **k) | few_epochs)
    unbroken = train(config_of(tmp_path / "a", **settings), data)
    seen = trials_run(monkeypatch)
    interrupt(monkeypatch, tuning, "_score", at_call=2)
    with pytest.raises(KeyboardInterrupt):
        train(config_of(tmp_path / "b", **settings), data)
    resumed = train(config_of(tmp_path / "b", **settings), data)

    trials = json.loads((tmp_path / "b" / "trials.json").read_text())
    best, privacy = max(trials, key=lambda trial: trial["score"]), resumed["privacy"]
    assert [len(trial.job.train) for trial in seen] == [8, 8]
    assert resumed["tuning"] == unbroken["tuning"] == best
    assert privacy["sampling_rate"] == best["settings"]["batch_size"] / 12
    assert not privacy["tuning_charged"]
    np.testing.assert_array_equal(*(flat(stored_weights(tmp_path / name)) for name in "ab"))


def test_the_search_moves_towards_good_scores_within_the_papers_ranges():
    job, trials = job_of(blobs(100), epsilon=1), []
    for _ in range(20):
        settings = tuning._suggestion(job, trials)
        trials.append({"settings": settings, "score": np.log10(settings["learning_rate"])})
    scores = [trial["score"] for trial in trials]
    assert min(scores) >= -7 and max(scores) <= -2
    assert np.mean(scores[10:]) > np.mean(scores[:10]) + 0.5


@pytest.mark.parametrize("distribution, epsilon", [("logarithmic", 3.59), ("geometric", 4.35)])
def test_a_search_is_priced_by_the_distribution_that_it_draws_from(distribution, epsilon):
    trial = Plan(
        unit="example",
        population=50_000,
        sample_size=4096,
        steps=500,
        noise_multiplier=4.0763,
        delta=1e-5,
    )
    rng = np.random.default_rng(0)
    counts = np.array([Search(20, distribution).draw_count(rng) for _ in range(10_000)])
    chance_of_one = {"logarithmic": 0.219, "geometric": 0.05}[distribution]
    assert epsilon_of(Search(20, distribution).event(trial.event()), 1e-5, "rdp") == pytest.approx(
        epsilon, abs=0.01
    )
    assert counts.mean() == pytest.approx(20, rel=0.05)
    assert np.mean(counts == 1) == pytest.approx(chance_of_one, abs=0.015)


def test_a_charged_search_writes_the_winner_alone_and_keeps_its_count(tmp_path, monkeypatch):
    counts = iter([3, 1, 1])
    monkeypatch.setattr(Search, "draw_count", lambda *_: next(counts))
    config = config_of(tmp_path, **CHARGED, noise_seed=None, accountant="pld")
    seen = trials_run(monkeypatch)
    scores = iter([0, 1, 5, 2])
    monkeypatch.setattr(ChargedSearch, "_score", lambda *_: next(scores))
    interrupt(monkeypatch, ChargedSearch, "_trial", at_call=2)
    with pytest.raises(KeyboardInterrupt):
        train(config, blobs())
    (count,) = tmp_path.glob("checkpoints/secret-*")
    assert count.stat().st_mode & 0o077 == 0
    assert sum(path.stat().st_size for path in tmp_path.glob("checkpoints/*")) < 400

    result = train(config, blobs())
    privacy, winner = result["privacy"], seen[2]
    assert len(seen) == 1 + 3 and not count.exists()
    assert seen[0].plan == winner.plan
    assert len({trial.rule().learning_rate for trial in seen}) == 4
    assert result["tuning"]["settings"]["learning_rate"] == winner.rule().learning_rate
    np.testing.assert_array_equal(flat(stored_weights(tmp_path)), flat(winner.weights()))
    assert privacy["tuning_charged"] and privacy["accountant"] == "rdp"
    spent = epsilon_of(Search(3, "geometric").event(winner.plan.event()), privacy["delta"], "rdp")
    assert winner.plan.epsilon() < 3 < 3.96 < privacy["epsilon"] == spent <= 4
    assert "seconds" not in (tmp_path / "metrics.csv").read_text()

    (tmp_path / "result.json").unlink()
    assert train(config, blobs())["privacy"] == privacy and len(seen) == 4
    assert result["examples_per_second"] is result["peak_rss_mb"] is None


@pytest.mark.parametrize("public", [False, True])
def test_scores_get_the_charged_noise_unless_they_are_public(public):
    job = tuning.job_at(job_of(blobs(), **CHARGED, public_validation=public), {"l2_norm_clip": 1})
    training = CentralTraining(job, job.task.dataset.splits, DataFacts(is_public=False, keys=()))
    search, secret = ChargedSearch(job.spec, lambda _: training, lambda _: {}, steps=1), Secret(0)
    score, _, model = search._trial(secret)
    exact = training.scores(model)["validation" if public else "train"]["accuracy"]
    if public:
        assert not search.plan.full_batch_noise and score == pytest.approx(exact)
    else:
        (multiplier,) = search.plan.full_batch_noise
        noise = multiplier * secret.normal("score", size=1)[0]
        assert noise and score == pytest.approx(60 * exact + noise)
