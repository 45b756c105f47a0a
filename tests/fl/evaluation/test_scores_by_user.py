"""How each user fares, before and after fine-tuning."""

import dataclasses

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.fl.evaluation.by_user import by_user, dealt_like_training
from filmfed.fl.evaluation.personalization import Personalization
from filmfed.imagesets import from_arrays
from filmfed.imagesets.partition import federate
from tests.fl import small
from tests.specs import spec_of


def held_out(predicted, users, **more):
    return fl.HeldOut(
        **{"weights": {}, "fine_tune": None} | more,
        labels=np.zeros(len(predicted), int),
        users=users,
        predict=lambda weights, at: np.eye(2)[weights.get("says", np.array(predicted))[at]],
    )


def test_scores_by_user_are_those_worked_by_hand():
    users = np.split(np.arange(7), [1, 3])  # Right in 1 of 1, 1 of 2, and 1 of 4.
    found = by_user(held_out([0, 0, 1, 0, 1, 1, 1], users))["per_client"]
    expected = {"mean": 1.75 / 3, "median": 0.5, "p10": 0.3, "clients": 3}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert [row["mean"] for row in found["by_examples"]] == [1, 0.5, 0.25]


def test_a_user_is_never_scored_on_what_it_was_tuned_on():
    def memorize(users, epochs):
        return ({"says": np.where(np.isin(np.arange(9), own), 0, 1)} for own in users)

    users = np.split(np.arange(9), [1, 5])
    found = Personalization(1, 0)(held_out([0] * 9, users, fine_tune=memorize))["personalized"]
    assert (found["before"]["mean"], found["mean"]) == (1, 0)
    assert (found["clients"], found["too_small"]) == (2, 1)


@pytest.mark.parametrize("route", ["never", "always"])
def test_fine_tuning_helps_users_whose_labels_differ_and_leaves_the_model(tmp_path, route):
    arrays = small.vector_arrays() | {"client_test": np.arange(30) // 15}
    arrays["y_test"][15:] = (arrays["y_test"][15:] + 1) % 3
    settings = {"total_rounds": 10, "compile": route}
    plain = fl.train(small.config(tmp_path, **settings), from_arrays(arrays))["test"]
    weights = small.weights_of(tmp_path)
    config = small.config(tmp_path, personalize_epochs=40, **settings)
    test = fl.train(config, from_arrays(arrays))["test"]
    assert "personalized" not in plain
    assert test["per_client"]["deciles"][::10] == [0, 1]
    assert test["personalized"]["before"]["mean"] == 0.5
    assert test["personalized"]["mean"] > 0.9
    small.assert_same(small.weights_of(tmp_path), weights)
    at_rest = dataclasses.replace(config, personalize_learning_rate=0)
    assert fl.train(at_rest, from_arrays(arrays))["test"]["personalized"]["mean"] == 0.5


def test_made_up_users_are_tested_on_the_classes_that_they_train_on():
    arrays = small.vector_arrays([90])
    config = small.config("unused", partition="dirichlet", num_clients=9, dirichlet_alpha=0.01)
    federation = federate(from_arrays(arrays), spec_of(config).clients, 0)
    trained = [set(federation.train.labels[own]) for own in federation.clients.positions]
    users = dealt_like_training(arrays["y_test"], federation, 0)
    assert sorted(np.concatenate(users)) == list(range(30))
    tested = [set(arrays["y_test"][own]) for own in users]
    assert all(any(classes <= own for own in trained) for classes in tested)
    assert np.mean(list(map(len, tested))) < 1.5


def test_personalization_without_held_out_users_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="users are known"):
        fl.train(small.config(tmp_path / "run", personalize_epochs=1), small.vectors())
    assert not (tmp_path / "run").exists()


def never_finding(labels, users):
    return fl.HeldOut(
        weights={},
        labels=np.array(labels)[:, None],
        users=users,
        predict=lambda _, at: -np.ones((len(labels), 1))[at],
        fine_tune=lambda tuned, _: ({} for _ in tuned),
    )


def test_a_user_without_a_true_or_a_predicted_label_has_no_score(capsys):
    users = np.split(np.arange(6), 3)
    one_has_it = never_finding([1, 1, 0, 0, 0, 0], users)
    found = by_user(one_has_it) | Personalization(1, 0)(one_has_it)
    assert [(x["median"], x["clients"]) for x in found.values()] == [(0, 1), (0, 1)]
    none_has_it = never_finding([0] * 6, users)
    assert by_user(none_has_it) == Personalization(1, 0)(none_has_it) == {}
    assert "no scored image has a label" in capsys.readouterr().err


def test_users_too_small_to_personalize_get_a_notice(tmp_path, capsys):
    data = from_arrays(small.vector_arrays() | {"client_test": np.arange(30)})
    config = small.config(
        tmp_path, algorithm="closed_form", refinement_steps=0, personalize_epochs=1
    )
    assert "personalized" not in fl.train(config, data)["test"]
    assert "no test score: every user there has one image" in capsys.readouterr().err
