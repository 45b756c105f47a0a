"""The private choice of the layer that a closed-form head reads."""

import math
from unittest import mock

import numpy as np
import pytest

from filmfed import InputError, centralized, fl, models
from filmfed.centralized.methods.closed_form import _MeansOverExamples
from filmfed.devices.feeds.inputs import VectorInputs
from filmfed.imagesets import from_arrays
from filmfed.models.backbones.stages import Layer
from filmfed.models.metrics import score
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import load_arrays
from filmfed.training.closed_form import layer_vote
from filmfed.training.closed_form.means import Noisy
from filmfed.training.private_sums import private_sum

LAYERS = [Layer(block, 1, slice(8 * block, 8 * block + 8), block == 2) for block in range(3)]
RESNET = {"random_weights": True, "width": 2, "image_size": 16}


def test_a_voter_prefers_the_layer_that_parts_its_classes_and_may_abstain():
    rng = np.random.default_rng(0)
    labels = np.eye(3, dtype="f4")[np.arange(30) % 3]
    features = 3 + rng.standard_normal((30, 24)).astype("f4")
    features[:, 8:11] += 3 * labels
    vote = layer_vote.vote(LAYERS, features, labels)
    assert vote.argmax() == 1 and np.linalg.norm(vote) == pytest.approx(1)
    for unable in (np.s_[:2], np.s_[:3], np.s_[::3]):  # Too few, no pair of a class, one class.
        assert not layer_vote.vote(LAYERS, features[unable], labels[unable]).any()


@pytest.mark.parametrize(
    ("votes", "noise", "winner"), [((0.3, 0, 0), 0.1, 0), ((0.3, 0, 0), 0.2, 2), ((0, 0, 0), 0, 2)]
)
def test_the_usual_layer_loses_only_to_evidence(votes, noise, winner):
    assert layer_vote.elected(LAYERS, Noisy(np.array(votes), noise)).block == winner


def stripes():
    """The class is the quarter that is bright, which pooling to one cell would hide."""
    rng, arrays = np.random.default_rng(0), {"client_train": np.arange(240) // 12}
    for split, count in (("train", 240), ("test", 40)):
        labels = np.arange(count) % 4
        quarters = np.kron(np.eye(4)[labels].reshape(-1, 2, 2, 1), np.ones((8, 8, 3)))
        pixels = 150 * quarters + rng.integers(100, size=quarters.shape)
        arrays |= {f"x_{split}": pixels.astype("u1"), f"y_{split}": labels}
    return arrays


@pytest.mark.parametrize(
    ("train", "config", "flags"),
    [
        (fl.train, fl.FederatedConfig, {"algorithm": "auto"}),
        (centralized.train, centralized.TrainConfig, {"method": "auto"}),
        (
            fl.train,
            fl.FederatedConfig,
            {"algorithm": "auto", "adaptation": "film", "total_rounds": 1, "mechanism": "gaussian"},
        ),
    ],
    ids=["users", "examples", "film"],
)
def test_auto_cuts_the_model_at_the_chosen_layer(tmp_path, monkeypatch, train, config, flags):
    monkeypatch.setenv("FILMFED_CACHE", str(tmp_path / "cache"))
    arrays, folder = stripes(), tmp_path / "run"
    budget = {"epsilon": 200, "accountant": "rdp", "noise_seed": 0, "refinement_steps": 1}
    settings = config(output_dir=folder, **RESNET, **budget, **flags)
    result = train(settings, from_arrays(arrays))
    backbone = load_arrays(folder / "release" / "weights.safetensors")[1]["backbone"]
    assert (backbone["feature_block"], backbone["feature_grid"]) == (1, 2)
    assert result["test"]["accuracy"] > 0.9 and result["privacy"]["epsilon"] <= 200
    caches = list((tmp_path / "cache" / "features").iterdir())
    assert len(caches) <= 2, "There is at most one for each split, and so one forward pass."

    model = models.load_keras_model(folder)
    assert not [layer for layer in model.layers if layer.name.startswith("layer2")]
    logits = np.asarray(model(arrays["x_test"].astype("f4")))
    loss = pytest.approx(result["test"]["loss"], abs=1e-3)
    assert score(logits, arrays["y_test"])["loss"] == loss

    (folder / "result.json").unlink()  # The stored head is used again, at its layer.
    assert train(settings, from_arrays(arrays))["test"]["loss"] == loss


def test_a_given_layer_is_kept_and_a_model_without_stages_is_refused(tmp_path):
    def run(name, **flags):
        config = fl.FederatedConfig(epsilon=math.inf, output_dir=tmp_path / name, **flags)
        fl.train(config, from_arrays(stripes()))
        return load_arrays(tmp_path / name / "weights.safetensors")[1]["backbone"]

    assert run("given", algorithm="auto", feature_block=4, **RESNET)["feature_block"] == 4
    with pytest.raises(InputError, match="needs a ResNet"):
        run(
            "pixels",
            algorithm="closed_form",
            adaptation="head",
            model_type="pixels",
            choose_layer=True,
        )


def test_one_example_moves_the_groups_votes_by_at_most_the_sensitivity(monkeypatch):
    """The vote here turns round with any change to its group, which is the worst that one can."""

    def fickle(features, labels):
        return np.array([(-1.0) ** int(features.sum())])

    def total(rows):
        split = from_arrays({"x_train": rows, "y_train": np.arange(len(rows)) % 2}).train
        learner = mock.Mock(**{"full_batch_multipliers.return_value": ((), [1.0])})
        learner.classifier.num_classes = 2
        _MeansOverExamples(learner).of_votes(fickle, VectorInputs(split, split.source))
        return totals.pop()

    def without_noise(chunks, noise, secret, clip):
        totals.append(private_sum(chunks, 0.0, Secret(0), clip=clip) / clip)
        return totals[-1]

    totals, rows = [], np.random.default_rng(0).integers(100, size=(300, 2)).astype("f4")
    monkeypatch.setattr("filmfed.centralized.methods.closed_form.private_sum", without_noise)
    whole = total(rows)
    moves = [np.abs(whole - total(np.delete(rows, row, 0))) for row in range(6)]
    assert np.max(moves) == pytest.approx(1)
