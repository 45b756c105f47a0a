"""The closed-form head's refinement and calibration, on Gaussian classes."""

import math

import numpy as np
import pytest
from scipy import special

from filmfed import centralized, fl
from filmfed.imagesets import from_arrays
from filmfed.spec.methods import ClosedFormSpec
from filmfed.training.closed_form import calibration
from filmfed.training.closed_form.means import Noisy


def overlapping_classes(count=1500, width=24, classes=6):
    """Classes of unequal size, whose spread is widest along what parts them."""
    rng = np.random.default_rng(0)
    centres, mixing = (
        0.5 * rng.standard_normal((classes, width)),
        rng.standard_normal((width, width)),
    )
    chances, arrays = special.softmax(-0.4 * np.arange(classes)), {}
    for split in ("train", "test"):
        labels = rng.choice(classes, count, p=chances)
        features = 2 + centres[labels] + rng.standard_normal((count, width)) @ mixing / 3
        arrays |= {f"x_{split}": features.astype(np.float32), f"y_{split}": labels}
    return from_arrays(arrays | {"client_train": np.arange(count) // 5})


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_the_shares_spend_the_budget_once(steps):
    shares = ClosedFormSpec(refinement_steps=steps).shares
    assert sum(shares) == pytest.approx(1)
    assert len(shares) == (4 + steps if steps else 3)


@pytest.mark.parametrize("too_large", [0.4, 1.0, 3.0])
@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_undoes_a_wrong_scale(too_large, multi_label):
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((20_000, 5))
    if multi_label:
        labels = rng.random(logits.shape) < special.expit(logits)
    else:
        labels = np.eye(5)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    rows = calibration.confidence_rows(too_large * logits, labels, multi_label)
    assert np.linalg.norm(rows, axis=1).max() <= calibration.CLIP
    scale = calibration.calibrating_scale(Noisy(rows.mean(0), 0))
    assert scale * too_large == pytest.approx(1, abs=0.08)
    assert calibration.calibrating_scale(Noisy(rows.mean(0), 10)) == 1


@pytest.mark.parametrize(
    ("train", "config", "method"),
    [
        (fl.train, fl.FederatedConfig, "algorithm"),
        (centralized.train, centralized.TrainConfig, "method"),
    ],
)
def test_refinement_gives_a_better_and_calibrated_head_at_one_epsilon(
    tmp_path, train, config, method
):
    def run(steps):
        settings = {method: "closed_form", "adaptation": "head", "epsilon": 8, "noise_seed": 0}
        settings["accountant"] = "rdp"
        settings["paper_delta"] = method == "algorithm"
        chosen = config(refinement_steps=steps, output_dir=tmp_path / str(steps), **settings)
        return train(chosen, overlapping_classes())

    plain, refined = run(0), run(6)
    assert refined["test"]["accuracy"] > plain["test"]["accuracy"] + 0.02
    assert refined["test"]["calibration_error"] < 0.05 < plain["test"]["calibration_error"]
    assert math.isclose(refined["privacy"]["epsilon"], 8, rel_tol=0.01)
    assert refined["privacy"]["epsilon"] <= 8


def test_without_noise_calibration_only_makes_a_head_less_sure(tmp_path, monkeypatch):
    def loss_at(scale):
        monkeypatch.setattr(calibration, "calibrating_scale", lambda _: scale)
        settings = {"method": "closed_form", "adaptation": "head", "refinement_steps": 1}
        folder = tmp_path / str(scale)
        config = centralized.TrainConfig(epsilon=math.inf, output_dir=folder, **settings)
        return centralized.train(config, overlapping_classes(60))["test"]["loss"]

    assert loss_at(4) == loss_at(1) != loss_at(0.5)
