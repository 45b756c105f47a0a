"""`--engine=tff` gives the batched engine's model, and shares its run folder."""

import dataclasses
import runpy
import signal
from pathlib import Path

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.imagesets import from_arrays
from filmfed.models.classifier import Classifier
from tests.fl import small

PRIVATE = {"noise_multiplier": 0.5, "accountant": "rdp", "clients_per_round": 3}
TINY = small.TINY_RESNET | {"feature_block": 1}
BOUND = 1e-4


def gap(folder, expected_folder, start=None):
    """Returns the distance between two runs' weights, over the second one's movement."""
    actual, expected = small.weights_of(folder), small.weights_of(expected_folder)
    start = start or dict.fromkeys(expected, 0)
    apart = np.concatenate([np.ravel(actual[name] - expected[name]) for name in start])
    moved = np.concatenate([np.ravel(expected[name] - start[name]) for name in start])
    return np.linalg.norm(apart) / np.linalg.norm(moved)


def assert_same_history(result, expected):
    assert result["privacy"] == expected["privacy"]
    assert result["communication"] == expected["communication"]
    columns = [name for name in expected.history if name != "seconds"]
    assert list(result.history) == list(expected.history)
    np.testing.assert_allclose(
        *(x.history[columns].astype(float) for x in (result, expected)), 1e-4
    )


@pytest.mark.parametrize("adaptation", ["head", "film", "all"])
def test_dp_fedadam_with_adaptive_clipping_equals_the_batched_engine(
    tmp_path, monkeypatch, adaptation
):
    start, initial_weights = {}, Classifier.initial_weights

    def noting(classifier, *arguments):
        start.update(weights := initial_weights(classifier, *arguments))
        return weights

    monkeypatch.setattr(Classifier, "initial_weights", noting)
    arrays = small.image_arrays()
    data = from_arrays({name: x for name, x in arrays.items() if name[2:] not in ("val", "test")})
    settings = PRIVATE | TINY | {"adaptation": adaptation, "augment": adaptation == "film"}
    expected = fl.train(small.config(tmp_path / "batched", **settings), data)
    result = fl.train(small.config(tmp_path / "tff", engine="tff", **settings), data)
    assert (expected["engine"], result["engine"]) == ("batched", "tff")
    assert len(set(result.history["clip"])) == 3
    assert_same_history(result, expected)
    assert gap(tmp_path / "tff", tmp_path / "batched", start) < BOUND


EVERY_OPTION_WITHOUT_PRIVACY = {
    "algorithm": "fedavgm",
    "client_momentum": 0.5,
    "client_clipnorm": 0.3,
    "proximal_strength": 0.5,
    "client_learning_rate_decay": 0.7,
    "server_learning_rate_decay": 0.8,
    "client_dropout": 0.5,
    "max_elements_per_client": 6,
}


@pytest.mark.parametrize(
    ("settings", "engines"),
    [
        (PRIVATE, ["tff", "tff", "batched"]),
        (PRIVATE | {"algorithm": "dp_ftrl"}, ["batched", "tff", "batched"]),
        (EVERY_OPTION_WITHOUT_PRIVACY, ["batched", "tff"]),
    ],
    ids=["fedadam", "correlated noise", "no privacy"],
)
def test_an_interrupted_run_resumes_under_either_engine(tmp_path, settings, engines):
    settings = settings | {"total_rounds": 5}
    expected = fl.train(small.config(tmp_path / "whole", **settings), small.vectors())
    config, seen = small.config(tmp_path / "broken", **settings), []

    def cut_in_even_rounds(progress):
        seen.append(progress.round)
        if progress.round <= 2 * (len(engines) - 1) and progress.round % 2 == 0:
            signal.raise_signal(signal.SIGINT)

    def resume(engine):
        changed = dataclasses.replace(config, engine=engine)
        return fl.train(changed, small.vectors(), callback=cut_in_even_rounds)

    for engine in engines[:-1]:
        with pytest.raises(KeyboardInterrupt):
            resume(engine)
    assert_same_history(resume(engines[-1]), expected)
    assert seen == [1, 2, 3, 4, 5]
    assert gap(tmp_path / "broken", tmp_path / "whole") < BOUND


@pytest.mark.parametrize(
    ("settings", "parts", "what"),
    [
        ({"algorithm": "closed_form"}, {}, "the closed form"),
        ({"client_rule": "scaffold"}, {}, "a client rule"),
        ({"compression": "top_k"}, {}, "compression"),
        ({"workers": 2}, {}, "on Ray workers"),
        (PRIVATE | {"mechanism": "distributed"}, {}, "a mechanism"),
        ({}, {"aggregator": lambda updates: updates[0]}, "an aggregator"),
        ({"kind": fl.AuditConfig}, {}, "an audit"),
    ],
)
def test_what_it_cannot_do_is_refused_before_the_run_begins(tmp_path, settings, parts, what):
    config = small.config(tmp_path / "run", engine="tff", **settings)
    command = fl.audit if "kind" in settings else fl.train
    with pytest.raises(InputError, match=f"cannot run {what}.*Use --engine=batched"):
        command(config, small.vectors(), **parts)
    assert not (tmp_path / "run").exists()


def test_the_example_loop_learns_and_cannot_pass_its_budget(capsys):
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tff_loop.py"))
    assert isinstance(script["process"], fl.tff.learning.templates.LearningProcess)
    assert script["accuracy"] > 0.6  # The noise is not seeded. Guessing gives a third.
    assert "ε = 8" in capsys.readouterr().out
    with pytest.raises(InputError, match="planned for 15 rounds, and is spent"):
        script["process"].next(script["state"], [])
