import csv
import dataclasses
import math

import dp_accounting
import numpy as np
import pytest

from filmfed.centralized import ProbeConfig, probe
from filmfed.centralized.methods.descent import Descent
from filmfed.errors import InputError
from filmfed.models.saving.trained import load_trained


def short(folder, **changes):
    settings = {"epochs": 4, "batch_size": 300, "noise_seed": 0, "accountant": "rdp"}
    settings |= {} if "epsilon" in changes else {"noise_multiplier": 3}
    return ProbeConfig(output_dir=folder, **settings | changes)


def epochs(folder):
    with open(folder / "metrics.csv") as file:
        return [row for row in csv.DictReader(file) if row["test_accuracy"]]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"head": "mlp", "private_normalization": True},
        {"method": "dp_sgld", "burn_in_epochs": 2},
        {"method": "dp_dfa"},
        {"method": "prototypes", "centring_share": 0.1},
    ],
)
def test_each_method_learns_within_its_budget_and_loads_again(dataset, tmp_path, settings):
    result = probe(short(tmp_path, epsilon=2, **settings), dataset)
    assert result["test"]["accuracy"] > 0.9
    assert 1.98 < result["privacy"]["epsilon"] <= 2

    model, test = load_trained(tmp_path), dataset.test
    logits = model.classifier.logits(model.weights, test.source.read(test.rows))
    loss = np.mean(model.classifier.loss(test.labels, logits))
    assert loss == pytest.approx(result["test"]["loss"], rel=1e-3, abs=1e-6)


def test_each_epoch_has_its_test_accuracy_and_its_exact_epsilon(dataset, tmp_path):
    result = probe(short(tmp_path, private_normalization=True), dataset)
    rows, privacy = epochs(tmp_path), result["privacy"]
    assert [float(row["epoch"]) for row in rows] == [1, 2, 3, 4]
    assert float(rows[-1]["test_accuracy"]) == result["test"]["accuracy"]
    accountant = dp_accounting.rdp.RdpAccountant().compose(dp_accounting.GaussianDpEvent(8.0), 2)
    noise = dp_accounting.GaussianDpEvent(privacy["noise_multiplier"])
    for row in rows:
        accountant.compose(dp_accounting.PoissonSampledDpEvent(1 / 3, noise), 3)
        assert float(row["epsilon"]) == pytest.approx(accountant.get_epsilon(privacy["delta"]))


def test_test_labels_have_no_say_in_the_model(dataset, tmp_path):
    wrong = dataclasses.replace(dataset.test, labels=(dataset.test.labels + 1) % 3)
    probe(short(tmp_path / "right"), dataset)
    probe(short(tmp_path / "wrong"), dataclasses.replace(dataset, test=wrong))
    right, wrong = (load_trained(tmp_path / name).weights for name in ("right", "wrong"))
    np.testing.assert_equal(right, wrong)


def test_an_interrupted_langevin_run_ends_with_the_same_average(dataset, tmp_path, monkeypatch):
    settings = {"method": "dp_sgld", "burn_in_epochs": 1, "private_normalization": True}
    whole = probe(short(tmp_path / "whole", **settings), dataset)
    config, advance = short(tmp_path / "cut", seconds_per_checkpoint=0, **settings), Descent.advance

    def dying(self, index):
        if index == 7:
            raise KeyboardInterrupt
        return advance(self, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Descent, "advance", dying)
        probe(config, dataset)
    assert probe(config, dataset)["privacy"] == whole["privacy"]
    np.testing.assert_equal(*(load_trained(tmp_path / name).weights for name in ("whole", "cut")))


@pytest.mark.parametrize(("model_type", "deepest"), [("dct", "cnn.1.0"), ("pixels", "hidden")])
def test_a_cnn_trains_on_fixed_features(tmp_path, model_type, deepest):
    settings = {"dataset_name": "digits", "image_size": 8, "head": "cnn", "epsilon": math.inf}
    config = short(tmp_path, model_type=model_type, num_examples=100, batch_size=50, **settings)
    assert probe(config)["train"]["loss"] < 0.9 * math.log(10)
    assert f"{deepest}.weight" in load_trained(tmp_path).weights


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"method": "dp_dfa", "head": "linear"}, "two layers"),
        ({"method": "prototypes", "head": "mlp"}, "one layer"),
        ({"method": "pate"}, "public_data_path"),
        ({"method": "dp_sgld", "epsilon": math.inf}, "finite"),
        ({"method": "dp_sgld", "learning_rate": 1, "l2_norm_clip": 1}, "sets the other"),
        ({"centring_share": 0.1, "normalization": "group"}, "goes with"),
        ({"adaptation": "film"}, "one of head"),
        ({"head": "cnn"}, "feature maps"),
        ({"norm_groups": 5}, "do not divide"),
    ],
)
def test_mistakes_are_refused_and_leave_no_folder(dataset, tmp_path, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        probe(short(tmp_path / "run", **settings), dataset)
    assert not (tmp_path / "run").exists()
