"""The audit catches a broken mechanism, and passes a sound one."""

import pytest

from filmfed import InputError, fl
from filmfed.fl import round as round_module
from filmfed.privacy.secret import Secret
from tests.fl import small

POWERFUL = {
    "epsilon": 1,
    "delta": 1e-5,
    "clients_per_round": 2,
    "total_rounds": 100,
    "target_unclipped_quantile": 0,
}


def audited(folder, **settings):
    config = small.config(folder, fl.AuditConfig, **(POWERFUL | settings))
    return fl.audit(config, small.vectors([3] * 10, width=1700))


def weaken_noise(monkeypatch, share):
    normal = Secret.normal
    monkeypatch.setattr(Secret, "normal", lambda *name, size: share * normal(*name, size=size))


def test_the_sound_mechanism_passes(tmp_path):
    result = audited(tmp_path)
    assert result["privacy"]["sampling_rate"] == pytest.approx(0.2)
    assert result["audit"]["verdict"] == "consistent"
    assert result["audit"]["most_showable"] == pytest.approx(3.465, abs=1e-3)


def test_a_tenth_of_the_noise_is_caught(tmp_path, monkeypatch):
    weaken_noise(monkeypatch, 0.1)
    assert audited(tmp_path)["audit"]["verdict"] == "violated"


def test_no_clipping_is_caught(tmp_path, monkeypatch):
    clipping_of = round_module.clipping_of
    monkeypatch.setattr(round_module, "clipping_of", lambda *call: clipping_of(*call[:3], None))
    assert audited(tmp_path)["audit"]["verdict"] == "violated"


def test_a_simulated_cohort_is_judged_by_the_trained_models_epsilon(tmp_path):
    result = audited(
        tmp_path, simulated_clients_per_round=10, total_rounds=2, canaries=20, guesses=4
    )
    assert result["audit"]["stated_epsilon"] == result["privacy"]["epsilon"] > 1.01
    assert result["audit"]["verdict"] == "inconclusive"


def test_more_guesses_than_canaries_are_refused(tmp_path):
    with pytest.raises(InputError, match="--canaries=100 or more"):
        audited(tmp_path, canaries=10)
