"""Each mechanism in a whole run: killed and resumed, exported, and audited."""

import dataclasses
import shutil
import stat

import numpy as np
import pytest

from filmfed import InputError, centralized, fl
from filmfed.fl.round import Round
from filmfed.privacy.mechanisms.distributed import DistributedSkellam
from filmfed.privacy.mechanisms.settings import MECHANISMS
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import load_arrays
from filmfed.runs.run_folder import RunFolder
from tests.centralized import small as central
from tests.fl import small
from tests.specs import request_of, spec_of

KEEP_NOISE = ("tree", "banded", "blt")


def config_of(folder, name, **changes):
    bands = {"bands": 3} if name == "banded" else {}
    settings = {"noise_multiplier": 1.0, "total_rounds": 6, "clients_per_round": 2} | bands
    settings |= {"client_dropout": 0.2, "seconds_per_checkpoint": 0, "accountant": "rdp"}
    return small.config(folder, mechanism=name, **settings | changes)


def assert_noise_was_kept_to_its_owner(folder, resume, *, keeps_noise):
    """Returns the resumed run's result."""
    secrets = list(folder.glob("checkpoints/secret-*"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * keeps_noise
    buffers = [x for path in secrets for x in load_arrays(path)[0].values() if x.ndim]
    assert all(x.any() for x in buffers) and bool(buffers) == keeps_noise
    others = [path.read_bytes() for path in folder.rglob("*.*") if path not in secrets]
    assert not any(x.tobytes()[:32] in content for x in buffers for content in others)
    result = resume()
    assert not list(folder.glob("checkpoints/secret-*"))
    assert set(small.weights_of(folder)) == {"head.weight", "head.bias"}  # All that exports read.
    for path in folder.glob("checkpoints/step-*"):
        assert all(x.dtype != np.float64 or not x.ndim for x in load_arrays(path)[0].values())
    return result


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_killed_run_resumes_exactly(tmp_path, monkeypatch, name):
    """A copy of the files, made in the middle of the fourth round, is what a kill would leave."""
    runs, step = tmp_path / "runs", Round.step
    folder = runs / name

    def copying(round_, index):
        row = step(round_, index)
        if index == 3:
            shutil.copytree(runs, tmp_path / "killed")
        return row

    with monkeypatch.context() as patch:
        patch.setattr(Round, "step", copying)
        whole = fl.train(config_of(folder, name), small.vectors())
    runs.rename(tmp_path / "whole")
    (tmp_path / "killed").rename(runs)

    assert len(small.rows_of(folder)) == 3
    resumed = assert_noise_was_kept_to_its_owner(
        folder,
        lambda: fl.train(config_of(folder, name), small.vectors()),
        keeps_noise=name in KEEP_NOISE,
    )
    assert resumed["privacy"] == whole["privacy"]
    small.assert_same(small.weights_of(folder), small.weights_of(tmp_path / "whole" / name))


def test_centralized_banded_noise_resumes_exactly(tmp_path, monkeypatch):
    def train(name):
        settings = {"mechanism": "banded", "bands": 3, "batch_size": 15, "epsilon": 4}
        config = central.config_of(tmp_path / name, seconds_per_checkpoint=0, **settings)
        return centralized.train(config, central.blobs())

    interrupted = tmp_path / "interrupted"
    central.interrupt(monkeypatch, RunFolder, "save", 5)
    with pytest.raises(KeyboardInterrupt):
        train(interrupted)
    resumed = assert_noise_was_kept_to_its_owner(
        interrupted, lambda: train(interrupted), keeps_noise=True
    )
    assert resumed["privacy"] == train("whole")["privacy"]
    assert (resumed["privacy"]["sampling_rate"], resumed["privacy"]["steps"]) == (0.75, 12)
    small.assert_same(small.weights_of(interrupted), small.weights_of(tmp_path / "whole"))


@pytest.mark.parametrize("name", ["banded", "blt"])
def test_noise_that_cannot_go_on_starts_anew_and_both_parts_are_charged(tmp_path, name):
    config = config_of(tmp_path, name, total_rounds=4)
    first = fl.train(config, small.vectors())["privacy"]
    longer = fl.train(dataclasses.replace(config, total_rounds=8), small.vectors())["privacy"]
    assert longer["mechanism"] == first["mechanism"]
    assert '"closed": [\n    4\n  ]' in (tmp_path / "ledger.json").read_text()
    assert longer["epsilon"] > 1.3 * first["epsilon"]


def weaken_noise(monkeypatch, share):
    normal, release = Secret.normal, DistributedSkellam.release

    class Weakened:
        def __init__(self, rng):
            self.poisson = lambda mean, size: rng.poisson(share**2 * mean, size)

    def discrete(mechanism, total, this, state):
        rng = Weakened(this.generator())
        object.__setattr__(this, "generator", lambda: rng)
        return release(mechanism, total, this, state)

    monkeypatch.setattr(Secret, "normal", lambda *name, size: share * normal(*name, size=size))
    monkeypatch.setattr(DistributedSkellam, "release", discrete)


@pytest.mark.parametrize(("share", "verdict"), [(1, "consistent"), (0.1, "violated")])
@pytest.mark.parametrize("name", [name for name in MECHANISMS if name != "gaussian"])
def test_the_audit_passes_it_and_catches_a_tenth_of_its_noise(
    tmp_path, monkeypatch, name, share, verdict
):
    """tests/fl/test_audit.py has gaussian."""
    weaken_noise(monkeypatch, share)
    settings = {"epsilon": 1, "delta": 1e-5, "clients_per_round": 2, "total_rounds": 10}
    settings["accountant"] = "rdp"
    settings |= {"canaries": 300, "guesses": 60} | ({"bands": 4} if name == "banded" else {})
    config = small.config(tmp_path, fl.AuditConfig, mechanism=name, **settings)
    audit = fl.audit(config, small.vectors([3] * 10, width=1700))["audit"]
    assert audit["verdict"] == verdict, audit


def test_a_sampler_that_the_mechanism_cannot_use_is_named_and_not_used(tmp_path):
    request = request_of(config_of(tmp_path, "banded", sampler="fixed"))
    assert "sampler" in request.unused()
    assert request.spec == spec_of(config_of(tmp_path, "banded"))


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"mechanism": "blt", "target_unclipped_quantile": 0.5}, "--target_unclipped_quantile=0"),
        ({"mechanism": "banded", "bands": 3}, "The most here is 2"),
        ({"mechanism": "local", "simulated_clients_per_round": 8}, "Leave out --simulated"),
        ({"mechanism": "local", "closed_form_start": 0.5}, "--algorithm=fedadam alone"),
        ({"mechanism": "local", "max_participation": 1}, "Lower --total_rounds"),
        ({"mechanism": "distributed", "compression": "top_k"}, "--compression=project"),
        ({"mechanism": "distributed", "bits": 4}, "Raise --bits"),
        ({"mechanism": "distributed", "min_honest_clients": 5}, "Raise --clients_per_round"),
        ({"sampler": "fixed", "client_rule": "scaffold"}, "--sampler=poisson"),
    ],
)
def test_what_cannot_be_accounted_is_refused_before_any_work(tmp_path, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        fl.train(small.config(tmp_path / "run", epsilon=2, **settings), small.vectors())
    assert not list(tmp_path.iterdir())
