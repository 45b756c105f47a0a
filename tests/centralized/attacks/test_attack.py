import contextlib
import json
import pickle
import types

import cloudpickle
import numpy as np
import pytest
from scipy import stats

from filmfed import InputError
from filmfed.centralized import AttackConfig, attack
from filmfed.centralized.attacks import lira
from filmfed.centralized.attacks.shadow_models import ShadowModels
from filmfed.imagesets import from_arrays
from tests.centralized.attacks import lira_reference
from tests.centralized.small import TINY_MODEL, config_of, interrupt, pictures
from tests.specs import request_of


def memorisable():
    x = np.random.default_rng(0).standard_normal((120, 200), np.float32)
    return from_arrays({"x_train": x, "y_train": np.arange(120) % 3})


def attacked(folder, **settings):
    config = config_of(folder, AttackConfig, shadow_models=18, examples_per_class=20, **settings)
    return attack(config, memorisable())


@contextlib.contextmanager
def pickling_workers(_, build):
    """Stands in for Ray, which has tests of its own. All that would travel is pickled."""

    def sent(value):
        return pickle.loads(cloudpickle.dumps(value))

    held = sent(build)()
    yield types.SimpleNamespace(
        map=lambda task, items: (sent(sent(task)(held, item)) for item in items)
    )


def test_scores_agree_with_tf_privacys():
    expected = {k: np.array(v) for k, v in json.loads(lira_reference.PATH.read_text()).items()}
    logits, labels, members = lira_reference.logits_labels_and_members()
    statistics = np.array([lira.confidence(each, labels) for each in logits])
    scores = lira.attack_scores(statistics, members)
    offline, offset = (x / x.std(1, keepdims=True) for x in (scores["offline"], expected["offset"]))
    np.testing.assert_allclose(statistics, expected["statistics"])
    np.testing.assert_allclose(scores["online"], -expected["lira"])  # Theirs are low for members.
    np.testing.assert_allclose(offline, offset, atol=1e-12)


def test_confidence_is_exact_where_the_probability_rounds_to_one():
    logits = np.array([[900, 0, 0]], np.float32)
    assert lira.confidence(logits, np.array([0])) == pytest.approx(900 - np.log(2))


def test_the_summary_of_two_gaussians_is_the_known_one():
    rng = np.random.default_rng(0)
    members = rng.random((100, 4000)) < 0.5
    summary = lira.summary(rng.standard_normal(members.shape) + members, members)
    known = {str(rate): stats.norm.sf(stats.norm.isf(rate) - 1) for rate in lira.RATES}
    assert summary["auc"] == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.005)
    assert summary["advantage"] == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.01)
    assert summary["tpr_at_fpr"] == pytest.approx(known, rel=0.15)
    assert len(summary["roc"]["fpr"]) < 250


def test_it_is_strong_without_privacy_and_under_the_bound_with_it(tmp_path):
    exposed, private = attacked(tmp_path / "a", epsilon=np.inf), attacked(tmp_path / "b", epsilon=1)
    assert exposed["privacy"] is None and exposed["train"]["accuracy"] > 0.9
    assert all(form["auc"] > 0.9 for form in exposed["attack"].values())
    assert all(form["tpr_at_fpr"]["0.1"] < np.e * 0.1 for form in private["attack"].values())
    assert private["attack"]["online"]["tpr_at_fpr"]["0.001"] is None
    assert private["shadow_models_needed"] == {"0.001": 166}


def test_a_killed_attack_resumes_on_workers_with_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr("filmfed.centralized.attacks.attack.start_workers", pickling_workers)
    settings = {"noise_multiplier": 1, "batch_size": 20, "seconds_per_checkpoint": 0}
    unbroken = attacked(tmp_path / "a", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, ShadowModels, "train_block", at_call=2)
        attacked(tmp_path / "b", **settings)
    resumed = attacked(tmp_path / "b", **settings, workers=1)
    assert resumed["train"] == pytest.approx(unbroken["train"], rel=1e-5)
    assert attacked(tmp_path / "b", **settings) == resumed


def test_film_models_fit_their_own_members():
    config = config_of(
        None,
        AttackConfig,
        **TINY_MODEL,
        adaptation="film",
        epsilon=np.inf,
        shadow_models=4,
        epochs=30,
        learning_rate=0.1,
    )
    request = request_of(config)
    shadows = ShadowModels(request.spec, request.execution, pictures(12), {})
    confidence = shadows.train_block(0)["confidence"]
    assert confidence[shadows.members].mean() > confidence[~shadows.members].mean() + 1


def test_a_pool_too_small_for_twice_the_shots_is_refused(tmp_path):
    config = config_of(tmp_path, AttackConfig, epsilon=1, examples_per_class=21)
    with pytest.raises(InputError, match="twice"):
        attack(config, memorisable())
