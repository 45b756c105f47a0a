"""Batched client rules equal NumPy's, with clients trained one at a time."""

import errno
import itertools
import stat

import numpy as np
import pytest

from filmfed import InputError, fl
from filmfed.backend import tf
from filmfed.fl.clients.scaffold import Scaffold
from filmfed.fl.engine.client_states import ClientStates
from filmfed.fl.engine.schedule import Schedule
from filmfed.fl.round import Round
from filmfed.imagesets import from_arrays
from filmfed.imagesets.partition import federate
from filmfed.privacy import PoissonSampler
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Checkpoint
from filmfed.runs.migrations import migrated_checkpoint
from tests.fl import small
from tests.specs import spec_of

CLIP = 0.3
FED_AVG = {
    "algorithm": "fedavg",
    "noise_multiplier": 0,
    "l2_norm_clip": CLIP,
    "target_unclipped_quantile": 0,
    "client_clipnorm": 0,
    "total_rounds": 5,
}
SCAFFOLD = {"client_rule": "scaffold"}
MOMENTUM_AND_DECAY = {
    "client_momentum": 0.5,
    "client_learning_rate_decay": 0.8,
    "server_learning_rate_decay": 0.7,
}


def in_numpy(config, arrays):
    """The head after the config's rounds. The last row is the bias."""
    x, targets = np.c_[arrays["x_train"], np.ones(37)], np.eye(3)[arrays["y_train"]]
    spec = spec_of(config)
    schedule = Schedule(federate(from_arrays(arrays), spec.clients, 0).clients, spec.rounds.client)
    weights, common, controls = np.zeros((7, 3)), np.zeros((7, 3)), np.zeros((8, 7, 3))
    for index in range(config.total_rounds):
        total, rate = 0, 0.1 * config.client_learning_rate_decay**index
        for client in PoissonSampler(8, 4).sample(Secret(1).generator("cohort", index), index):
            update, velocity, steps = 0, 0, schedule.steps(np.array([client]), index)
            for batch in (step.positions for step in steps):
                odds = np.exp(x[batch] @ (weights + update))
                errors = odds / odds.sum(1, keepdims=True) - targets[batch]
                gradient = x[batch].T @ errors / len(batch)
                velocity = config.client_momentum * velocity - rate * gradient
                update += velocity + rate * (common - controls[client]) / len(steps)
            clipped = update * min(1, CLIP / np.linalg.norm(update))
            total += clipped
            if config.client_rule == "scaffold":
                controls[client] += clipped / rate - common
        weights += config.server_learning_rate_decay**index * total / 4
        if config.client_rule == "scaffold":
            common += 4 / 8 * (total / 4 / rate - common)
    return {"head.weight": weights[:6], "head.bias": weights[6]}


@pytest.mark.parametrize(
    "settings",
    [SCAFFOLD, MOMENTUM_AND_DECAY, SCAFFOLD | MOMENTUM_AND_DECAY | {"compile": "always"}],
    ids=["scaffold", "momentum and decay", "all of those, compiled"],
)
def test_a_run_equals_clients_trained_one_at_a_time(tmp_path, settings):
    arrays, config = small.vector_arrays(), small.config(tmp_path, **FED_AVG | settings)
    fl.train(config, from_arrays(arrays))
    found, plain = small.weights_of(tmp_path), in_numpy(small.config(tmp_path, **FED_AVG), arrays)
    small.assert_same(found, in_numpy(config, arrays), 1e-5)
    assert np.abs(found["head.weight"] - plain["head.weight"]).max() > 0.01


def test_scaffold_gives_the_numbers_worked_by_hand():
    def slot(value):
        return {"control_variate": {"w": tf.constant(value)}}

    class Gradient:
        def times(self, factor):
            return {"w": factor * tf.constant([3.0])}

    rule = Scaffold(spec_of(small.config("unused", client_learning_rate=0.1)).rounds.client)
    client = fl.Client({"w": tf.zeros(1)}, {}, slot([0.5]), steps=tf.constant([2.0]), id=None)
    broadcast = fl.Broadcast({}, slot(0.1), tf.zeros([]), [])
    change, _ = rule.step(Gradient(), client, broadcast)
    assert float(change["w"][0]) == pytest.approx(-0.1 * 3 + (0.1 - 0.5) / 2)
    kept = rule.next_kept(client, {"update": {"w": tf.constant([-0.8])}}, broadcast)
    assert float(kept["control_variate"]["w"][0]) == pytest.approx(0.5 - 0.1 - 0.8)
    shared = rule.next_shared(slot(0.1), {"update": {"w": -0.7}}, share=0.25)
    assert float(shared["control_variate"]["w"]) == pytest.approx(0.1 + 0.25 * (-0.7 - 0.1))


def test_scaffold_is_exact_after_a_kill_between_its_two_files(tmp_path, monkeypatch):
    settings = FED_AVG | SCAFFOLD | {"noise_multiplier": 0.1, "accountant": "rdp"}
    settings["seconds_per_checkpoint"] = 0
    fl.train(small.config(tmp_path / "whole", **settings), small.vectors())
    commit, calls = ClientStates.commit, itertools.count(1)

    def dying(states):
        commit(states)
        if next(calls) == 3:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ClientStates, "commit", dying)
        fl.train(small.config(tmp_path / "cut", **settings), small.vectors())
    states = tmp_path / "cut" / "checkpoints" / "client_states.sqlite"
    assert stat.S_IMODE(states.stat().st_mode) == 0o600
    step, indices = Round.step, []
    monkeypatch.setattr(Round, "step", lambda self, i: indices.append(i) or step(self, i))
    fl.train(small.config(tmp_path / "cut", **settings), small.vectors())
    assert indices == [2, 3, 4]
    small.assert_same(small.weights_of(tmp_path / "cut"), small.weights_of(tmp_path / "whole"))
    assert not states.exists()


def test_the_store_holds_a_hundred_thousand_clients_and_forgets_what_was_replaced(tmp_path):
    states = ClientStates(tmp_path / "states.sqlite", 0)
    states.write({client: np.float32([client, 1]) for client in range(100_000)}, 1)
    for done in (2, 3, 4):
        states.commit()
        states.write({7: np.float32([7, done])}, done)
    states.commit()
    states.close()
    states = ClientStates(tmp_path / "states.sqlite", 3)
    found = states.read(np.array([7, 99_999, 100_000]))
    assert {client: list(row) for client, row in found.items()} == {7: [7, 3], 99_999: [99_999, 1]}
    assert states._database.execute("SELECT COUNT(*) FROM states").fetchone() == (100_000,)


def test_a_stored_server_control_decays_once_as_the_clients_controls_do():
    config = {"parts": {}, "client_rule": "scaffold", "client_learning_rate_decay": 0.5}
    stored = Checkpoint(2, {"shared/control/w": np.float32([8])})
    migrated = migrated_checkpoint(stored, config)
    assert migrated.arrays == migrated_checkpoint(migrated, config).arrays
    assert migrated.arrays == {"shared/control_variate/w": [2]}
    own_rule = config | {"parts": {"client_rule": "digest"}}
    assert migrated_checkpoint(stored, own_rule).arrays == stored.arrays


def test_a_full_disk_is_reported_as_one_and_loses_no_committed_state(tmp_path):
    states = ClientStates(tmp_path / "states.sqlite", 0)
    states.write({7: np.float32([1])}, 1)
    states.commit()
    states._database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(OSError, match="Cannot keep") as raised:
        states.write({7: np.zeros(10_000, np.float32)}, 2)
    assert raised.value.errno == errno.ENOSPC
    states.close()
    states = ClientStates(tmp_path / "states.sqlite", 1)
    assert states.read(np.array([7])) == {7: [1]}
    states.close()


def test_kept_state_is_refused_where_one_client_changes_when_others_take_part(tmp_path):
    config = small.config(tmp_path, noise_multiplier=1, sampler="fixed", **SCAFFOLD)
    with pytest.raises(InputError, match="--sampler=poisson"):
        fl.train(config, small.vectors())
