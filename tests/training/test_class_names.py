"""Heads that start from the names of the classes, with a text encoder that knows three colours."""

import math

import numpy as np
import pytest

from filmfed import InputError, centralized, fl, models
from filmfed.backend import tf
from filmfed.flags import launcher
from filmfed.imagesets import from_arrays
from filmfed.models.classifier import Normalization
from filmfed.models.text_head import are_telling, in_words
from tests.fl import small
from tests.models.tiny_backbones import COLOURS

NAMES = ("red", "green", "blue")
METHODS = {
    "rounds": (fl.train, fl.FederatedConfig, {"total_rounds": 1, "clients_per_round": 10}),
    "users": (fl.train, fl.FederatedConfig, {"algorithm": "auto"}),
    "examples": (centralized.train, centralized.TrainConfig, {"method": "auto"}),
    "dp_sgd": (centralized.train, centralized.TrainConfig, {"epochs": 1, "centring_share": 0.1}),
    "prototypes": (centralized.train, centralized.TrainConfig, {"method": "prototypes"}),
    "probe": (centralized.probe, centralized.ProbeConfig, {"epochs": 1}),
}


def run(folder, method, epsilon, names=NAMES, **flags):
    train, config, settings = METHODS[method]
    arrays = small.image_arrays([6] * 30) | {"class_names": np.array(names)}
    settings = settings | COLOURS | flags | {"adaptation": "head", "accountant": "rdp"}
    chosen = config(epsilon=epsilon, noise_seed=0, output_dir=folder, **settings)
    return train(chosen, from_arrays(arrays))["test"]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_what_the_names_know_under_heavy_noise(tmp_path, method):
    scores = run(tmp_path, method, 0.2)
    assert scores["zero_shot_accuracy"] == 1 and scores["accuracy"] > 0.9


@pytest.mark.parametrize("method", ["users", "examples"])
@pytest.mark.parametrize("names", [("green", "blue", "red"), ("red", "reddish", "blue")])
def test_the_data_overrules_names_that_are_wrong_in_whole_or_in_part(tmp_path, method, names):
    scores = run(tmp_path, method, 50, names)
    assert scores["zero_shot_accuracy"] < 0.7 and scores["accuracy"] > 0.9


def test_multi_label_data_starts_from_the_names_too(tmp_path):
    scores = run(tmp_path, "users", 0.2, task="multi_label")
    assert scores["zero_shot_macro_ap"] == 1 and scores["macro_ap"] > 0.9


@pytest.mark.parametrize("flags", [{"names": ("0", "1", "2")}, {"text_prior": False}])
def test_names_that_say_nothing_or_are_turned_off_are_not_used(tmp_path, flags):
    assert "zero_shot_accuracy" not in run(tmp_path, "prototypes", math.inf, **flags)


def test_which_names_tell_and_how_they_are_read():
    silent = ["0 1 2", "A B a b", "class_1 class_2 class_3", "n01440764 n01443537", "1 2 other"]
    assert not any(are_telling(names.split()) for names in silent)
    assert all(are_telling(names.split()) for names in ["cat dog", "747 glider jet", "猫 犬"])
    assert [*map(in_words, ["SeaLake", "aquarium_fish", "MRI"])] == [
        "Sea Lake",
        "aquarium fish",
        "MRI",
    ]


def test_the_first_head_gives_the_same_logits_under_any_offset_and_scale():
    rng = np.random.default_rng(0)
    x, kernel, bias, offset = (rng.standard_normal(s, "f4") for s in [(5, 4), (4, 3), 3, 4])
    x = tf.constant(x)
    normalization = Normalization("l2", offset=offset, scale=rng.uniform(1, 2, 4))
    first_kernel, first_bias = normalization.head_after(kernel, bias)
    expected = Normalization("l2")(x) @ kernel + bias
    np.testing.assert_allclose(normalization(x) @ first_kernel + first_bias, expected, atol=1e-5)


def test_predict_needs_no_run(tmp_path, capsys):
    arrays = small.image_arrays()
    np.savez(tmp_path / "photos.npz", **arrays)
    command = ["predict", f"--data_path={tmp_path}/photos.npz", "--model_type=mean_colour"]
    assert launcher.run([*command, "--classes=red,green,blue"]) == 0
    printed = capsys.readouterr()
    labels = [line.split(",")[1] for line in printed.out.splitlines()[1:]]
    assert labels == [NAMES[label] for label in arrays["y_test"]]
    assert "names alone" in printed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"classes": "0,1"}, "names in words"),
        ({"classes": "cat,dog", "run_dir": "run"}, "not both"),
        ({"classes": "cat,dog", "model_type": "resnet18"}, "cannot read names"),
        ({"classes": "cat,dog", "prompt": "a photo"}, "--prompt needs"),
    ],
)
def test_predict_names_each_mistake(flags, message):
    with pytest.raises(InputError, match=message):
        models.predict(models.PredictConfig(data_path="digits", **flags))
