"""A run that is stopped, damaged or extended carries on, and is charged for all that it showed."""

import dataclasses
import stat

import pytest

from filmfed import InputError, fl
from filmfed.fl.round import Round
from tests.fl import small

PRIVATE = {
    "noise_multiplier": 1.0,
    "accountant": "rdp",
    "total_rounds": 6,
    "seconds_per_checkpoint": 0,
}


def crash_in_round(monkeypatch, config, index):
    step = Round.step

    def failing(self, now):
        if now == index:
            raise RuntimeError("power cut")
        return step(self, now)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power cut"):
        patch.setattr(Round, "step", failing)
        fl.train(config, small.vectors())


def without_times(folder):
    return [{**row, "seconds": None} for row in small.rows_of(folder)]


@pytest.mark.parametrize("algorithm", ["fedadam", "dp_ftrl"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, algorithm):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = fl.train(small.config(whole, algorithm=algorithm, **PRIVATE), small.vectors())
    config = small.config(broken, algorithm=algorithm, **PRIVATE)
    crash_in_round(monkeypatch, config, 3)
    secrets = list(broken.glob("checkpoints/secret-*"))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in secrets]
    assert modes == ([0o600] if algorithm == "dp_ftrl" else [])

    assert fl.train(config, small.vectors())["privacy"] == expected["privacy"]
    small.assert_same(small.weights_of(broken), small.weights_of(whole))
    assert without_times(broken) == without_times(whole)
    assert not list(broken.glob("checkpoints/secret-*"))
    assert not any(b"seeds" in path.read_bytes() for path in broken.rglob("*.safetensors"))


def test_rounds_lost_with_a_damaged_checkpoint_are_charged_twice(tmp_path, monkeypatch, capsys):
    config = small.config(tmp_path, **PRIVATE)
    crash_in_round(monkeypatch, config, 4)
    last = max(tmp_path.glob("checkpoints/step-*"))
    last.write_bytes(last.read_bytes()[:-4] + b"oops")
    assert fl.train(config, small.vectors())["privacy"]["steps"] == 7
    assert "Falling back" in capsys.readouterr().err
    assert [row["round"] for row in small.rows_of(tmp_path)] == list("123456")


@pytest.mark.parametrize("algorithm", ["fedadam", "dp_ftrl"])
def test_extending_keeps_the_noise_and_reports_the_larger_epsilon(tmp_path, algorithm):
    config = small.config(tmp_path, epsilon=2, algorithm=algorithm, noise_seed=None)
    first = fl.train(config, small.vectors())
    assert fl.train(config, small.vectors()) == first
    extended = dataclasses.replace(config, total_rounds=6, epsilon=3)
    longer = fl.train(extended, small.vectors())["privacy"]
    assert longer["noise_multiplier"] == first["privacy"]["noise_multiplier"]
    assert longer["steps"] == 6
    assert longer["epsilon"] > 2.5
    assert "extended from --total_rounds=3" in longer["notes"][0]
    with pytest.raises(InputError, match="--total_rounds was 6 and is now 3"):
        fl.train(config, small.vectors())
    with pytest.raises(InputError, match="training data changed"):
        fl.train(extended, small.vectors(seed=1))


def test_a_closed_form_head_is_drawn_once(tmp_path):
    config = small.config(tmp_path, algorithm="closed_form", epsilon=1, noise_seed=None)
    fl.train(config, small.vectors())
    drawn = small.weights_of(tmp_path)
    (tmp_path / "result.json").unlink()
    fl.train(config, small.vectors())
    small.assert_same(small.weights_of(tmp_path), drawn)
    for name in ("result.json", "closed_form.safetensors"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="spend its budget twice"):
        fl.train(config, small.vectors())
