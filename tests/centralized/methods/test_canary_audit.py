import pytest

from filmfed.backend import tf
from filmfed.centralized import train
from filmfed.centralized.methods import descent
from filmfed.training.means import PrivateMean
from tests.centralized.small import blobs, config_of, interrupt

POWERFUL = {"audit": True, "epsilon": 1, "delta": 1e-5, "batch_size": 12, "epochs": 20}


def audited(folder, **settings):
    return train(config_of(folder, **POWERFUL | settings), blobs(width=1700))


def test_the_sound_mechanism_passes(tmp_path):
    result = audited(tmp_path)
    assert (result["privacy"]["sampling_rate"], result["privacy"]["steps"]) == (0.2, 100)
    assert result["audit"]["verdict"] == "consistent"
    assert result["audit"]["stated_epsilon"] == result["privacy"]["epsilon"]


@pytest.mark.parametrize("share", [0, 0.1])
def test_too_little_noise_is_caught(tmp_path, monkeypatch, share):
    def weakened(clip, noise_multiplier, *rest):
        return PrivateMean(clip, share * noise_multiplier, *rest)

    monkeypatch.setattr(descent, "PrivateMean", weakened)
    assert audited(tmp_path)["audit"]["verdict"] == "violated"


def test_no_clipping_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(tf, "clip_by_global_norm", lambda record, clip: (record, clip))
    assert audited(tmp_path)["audit"]["verdict"] == "violated"


def test_a_weak_audit_is_inconclusive_and_resumes_with_its_canaries(tmp_path, monkeypatch):
    settings = {
        "epsilon": None,
        "noise_multiplier": 0.1,
        "epochs": 2,
        "canaries": 40,
        "guesses": 20,
        "noise_seed": None,
    }
    interrupt(monkeypatch, descent.Descent, "advance", at_call=10)
    with pytest.raises(KeyboardInterrupt):
        audited(tmp_path, **settings, seconds_per_checkpoint=0)
    audit = audited(tmp_path, **settings)["audit"]
    assert audit["verdict"] == "inconclusive" and audit["most_showable"] < 2
    assert audit["correct"] >= 16
