"""A run that needs an extra which is not installed says so, before it trains."""

import re
import sys

import pytest

from filmfed import InputError
from filmfed.centralized import AttackConfig, TrainConfig, attack, train
from filmfed.centralized.dp_sgd import DpSgd
from tests.centralized.small import blobs, config_of


@pytest.mark.parametrize(
    "module, extra, purpose, settings",
    [
        ("ray", "ray", "A run with --workers or --ray_address", {"workers": 1, "shadow_models": 4}),
        ("tensorboard", "tensorboard", "--tensorboard", {"tensorboard": True}),
        ("optuna", "tuning", "A search outside ε", {"tune_trials": 2, "uncharged_tuning": True}),
    ],
    ids=["ray", "tensorboard", "optuna"],
)
def test_the_message_names_the_extra(tmp_path, monkeypatch, module, extra, purpose, settings):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(DpSgd, "step", lambda *_, **__: pytest.fail("A step was trained."))
    command, kind = (attack, AttackConfig) if module == "ray" else (train, TrainConfig)
    message = (
        f"{purpose} needs the package {module}, which is not installed. "
        f"Install it with: pip install 'filmfed[{extra}]'"
    )
    with pytest.raises(InputError, match=re.escape(message)):
        command(config_of(tmp_path, kind, epsilon=1, **settings), blobs())


def test_a_run_that_lacked_tensorboard_goes_on_without_it_at_no_further_cost(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match="tensorboard"):
        train(config_of(tmp_path, epsilon=1, tensorboard=True), blobs())
    privacy = train(config_of(tmp_path, epsilon=1), blobs())["privacy"]
    assert privacy["steps"] == 3 and privacy["epsilon"] <= 1
