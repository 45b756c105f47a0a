"""A user's own parts: each is checked first, and each is part of the run's identity."""

import dataclasses
import os
import subprocess
import sys

import dp_accounting
import numpy as np
import pytest

from filmfed import InputError, fl, privacy
from filmfed.backend import tf
from filmfed.privacy.secret import Secret
from filmfed.training import spending
from filmfed.training.fingerprints import fingerprint
from tests.fl import small

PRIVATE = {"noise_multiplier": 1, "accountant": "rdp"}


@dataclasses.dataclass
class Rule(fl.ClientRule):
    change: object

    def step(self, gradient, client, broadcast):
        return {name: self.change(value) for name, value in gradient.items()}, {}


@dataclasses.dataclass
class Colluding(fl.ClientRule):
    """Either the named client or all the others follow the sum of the cohort's gradients."""

    named: bool

    def step(self, gradient, client, broadcast):
        share = tf.cast(client.is_among(["c0000"]) == self.named, tf.float32)
        return {
            name: value + tf.tensordot(share, tf.reduce_sum(value, 0), 0)
            for name, value in gradient.items()
        }, {}


@dataclasses.dataclass
class Doubled(privacy.Mechanism):
    factor: float = 2

    def release(self, total, release, state):
        deviation = self.factor * release.noise_multiplier * release.clip
        return total + deviation * release.normal(len(total)), state

    def event(self, sampler, noise_multiplier, steps):
        noise = dp_accounting.GaussianDpEvent(float(self.factor * noise_multiplier))
        step = dp_accounting.PoissonSampledDpEvent(sampler.rate, noise)
        return dp_accounting.SelfComposedDpEvent(step, steps)


class Unpriced(Doubled):
    def event(self, sampler, noise_multiplier, steps):
        return None


@dataclasses.dataclass
class Scaled(fl.Codec):
    encoded: object

    def encode(self, message, own_key, shared_key):
        return self.encoded(message)

    def bytes_up(self, size):
        return size


def test_your_own_mechanism_has_its_epsilon_and_its_noise(tmp_path, monkeypatch):
    monkeypatch.setattr(spending, "secret_of", lambda *_: Secret(0))
    own = fl.train(small.config(tmp_path / "own", **PRIVATE), small.vectors(), mechanism=Doubled())
    settings = PRIVATE | {"noise_multiplier": 2, "target_unclipped_quantile": 0}
    ours = fl.train(small.config(tmp_path / "ours", **settings), small.vectors())
    assert own["privacy"]["epsilon"] == ours["privacy"]["epsilon"]
    assert any("your own" in note for note in own["privacy"]["notes"])
    small.assert_same(small.weights_of(tmp_path / "own"), small.weights_of(tmp_path / "ours"), 1e-6)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"client_rule": "scaffold"}, "A name belongs in the config"),
        ({"client_rule": Rule(lambda x: x[..., :1])}, "`step` must return tensors like"),
        ({"client_rule": Rule(lambda x: x / tf.norm(x))}, "depends on the others"),
        ({"client_rule": Rule(lambda x: x + tf.random.normal([]))}, "The client rule"),
        ({"client_rule": Rule(lambda x: x.missing)}, "The client rule"),
        ({"codec": Scaled(lambda x: x[x > 0])}, "of fixed length"),
        ({"codec": Scaled(lambda x: x[:5])}, "`decode` must return"),
        ({"mechanism": Unpriced()}, "event"),
        ({"metrics": {"mine": lambda labels, logits: logits}}, "A metric"),
        ({"metrics": [len]}, "must be a dict"),
        ({"evaluator": lambda held_out: 1}, "must return a dict"),
        ({"callback": 3}, "must be a function"),
        ({"client_rule": Colluding(named=True)}, "depends on the others"),
        ({"client_rule": Colluding(named=False)}, "depends on the others"),
    ],
)
def test_a_broken_part_is_refused_before_training(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        fl.train(small.config(tmp_path / "run", **PRIVATE), small.vectors(), **parts)
    assert not (tmp_path / "run").exists()


def all_parts(number):
    return {
        "mechanism": Doubled(number),
        "client_rule": Rule(lambda x: -x / number),
        "codec": Scaled(lambda x: x * number),
        "loss": lambda labels, logits: tf.reduce_sum(logits**2, 1) / number,
        "evaluator": lambda held_out: {"mine": number},
        "metrics": {"constant": lambda labels, logits: number},
    }


def test_changing_any_part_never_returns_an_old_result(tmp_path):
    config, first = small.config(tmp_path, **PRIVATE), all_parts(2)
    result = fl.train(config, small.vectors(), **first)
    assert (result["test"]["mine"], result["test"]["constant"]) == (2, 2)
    assert fl.train(config, small.vectors(), **all_parts(2)) == result
    for name, other in all_parts(3).items():
        for part in (other, None):
            with pytest.raises(InputError, match=f"its {name.replace('_', ' ')} changed"):
                fl.train(config, small.vectors(), **first | {name: part})


def test_a_callback_sees_nothing_without_noise_and_a_stop_saves_no_epsilon(tmp_path):
    def stop(progress):
        assert not {"train_loss", "clients"} & set(progress.history[-1])
        assert progress.weights["head.weight"].shape == (6, 3)
        return True

    stopped = fl.train(small.config(tmp_path / "a", **PRIVATE), small.vectors(), callback=stop)
    whole = privacy.BudgetConfig(sampling_rate=0.5, steps=3, delta=1e-5, **PRIVATE)
    assert len(stopped.history) == stopped["stopped_after"] == 1
    assert stopped["privacy"]["epsilon"] == privacy.compute_budget(whole).epsilon


def test_only_true_from_a_callback_stops_a_run(tmp_path):
    answers = iter([None, False, np.False_, 17, 1, "stop", [True], np.True_])
    config = small.config(tmp_path, total_rounds=10)
    assert fl.train(config, small.vectors(), callback=lambda _: next(answers))["stopped_after"] == 8


def test_a_run_resumes_under_another_callback_or_none(tmp_path):
    config, logged = small.config(tmp_path, seconds_per_checkpoint=0, **PRIVATE), []

    def crash(progress):
        if progress.round == 2:
            raise RuntimeError("power cut")

    with pytest.raises(RuntimeError, match="power cut"):
        fl.train(config, small.vectors(), callback=crash)
    result = fl.train(config, small.vectors(), callback=lambda seen: logged.append(seen.round))
    assert logged == [2, 3]
    assert result["privacy"]["steps"] == 4  # The first callback saw a round that was then lost.
    assert fl.train(config, small.vectors()) == result


def test_a_string_fingerprint_on_a_function_stands_for_its_code_and_state(tmp_path):
    def metrics(value, version):
        def constant(labels, logits):
            return value

        constant.fingerprint = version
        return {"constant": constant}

    config = small.config(tmp_path, algorithm="closed_form")
    result = fl.train(config, small.vectors(), metrics=metrics(1, "first"))
    assert fl.train(config, small.vectors(), metrics=metrics(2, "first")) == result
    with pytest.raises(InputError, match="its metrics changed"):
        fl.train(config, small.vectors(), metrics=metrics(1, "second"))


def test_a_sweep_takes_data_in_memory_and_parts_and_gives_one_history(tmp_path):
    settings = {"grid": ("total_rounds=1,2",), "seeds": 1}
    config = small.config(tmp_path, fl.FederatedSweepConfig, **settings)
    result = fl.sweep(config, small.vectors(), metrics={"size": lambda labels, _: len(labels)})
    assert result.history[["total_rounds", "round"]].values.tolist() == [[1, 1], [2, 1], [2, 2]]
    assert [run["test"]["size"] for run in result["runs"]] == [30, 30]


SCRIPT = """
import numpy as np
from filmfed.training.fingerprints import fingerprint
RATE = {rate}
def helper(x):
    return x * RATE if x in {{"a", "b", "c"}} else {body}
class Part:
    def __init__(self):
        self.table, self.names = np.arange(3), {{"x", "y", "z"}}
    def step(self, x):
        return helper(x)
print(fingerprint(Part()))
"""


def test_a_fingerprint_is_the_same_in_every_process_and_follows_code_and_globals():
    def found(hash_seed="1", rate=1, body="x"):
        command = [sys.executable, "-c", SCRIPT.format(rate=rate, body=body)]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed})

    first = found()
    assert first == found(hash_seed="2")
    assert len({first, found(rate=2), found(body="-x")}) == 3
    assert fingerprint(Rule(np.zeros(2000))) != fingerprint(Rule(np.eye(1, 2000, 1000)[0]))
