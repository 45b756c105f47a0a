"""What XLA or bfloat16 cannot do is done without them, with a notice."""

import numpy as np
import pytest

from filmfed import fl
from filmfed.backend import tf
from filmfed.devices.placement import Placement
from filmfed.fl.clients.sgd import Sgd
from filmfed.models.backbones.backbone import load_extractor
from filmfed.models.backbones.precision import why_not_bfloat16
from filmfed.models.catalog import BackboneSettings
from filmfed.training.identity import identity_of
from tests.fl import small
from tests.fl.bench import images
from tests.specs import spec_of, task_of


def resizing_model(interpolation):
    layers = tf.keras.layers
    resize = layers.Resizing(4, 4, interpolation)
    stack = [layers.Rescaling(1 / 255), resize, layers.Flatten(), layers.Dense(3)]
    return tf.keras.Sequential([tf.keras.Input((16, 16, 3)), *stack])


def test_a_model_that_xla_cannot_compile_trains_uncompiled(tmp_path, capsys):
    model = resizing_model("bicubic")
    for route in ("never", "always"):
        result = fl.train(small.config(tmp_path / route, compile=route), images(), model=model)
    assert capsys.readouterr().err.count("cannot compile (ResizeBicubic)") == 1
    assert result["compilations"] == 0
    small.assert_same(small.weights_of(tmp_path / "always"), small.weights_of(tmp_path / "never"))


def test_a_model_that_xla_can_compile_stays_compiled(tmp_path):
    config = small.config(tmp_path, compile="always", total_rounds=1)
    assert fl.train(config, images(), model=resizing_model("bilinear"))["compilations"]


def test_a_client_rule_that_xla_cannot_compile_trains_uncompiled(tmp_path, capsys):
    class ThroughText(Sgd):
        def step(self, gradient, client, broadcast):
            change, memory = super().step(gradient, client, broadcast)
            return {n: tf.strings.to_number(tf.as_string(x)) for n, x in change.items()}, memory

    config = small.config(tmp_path, compile="always")
    rule = ThroughText(spec_of(config).rounds.client)
    result = fl.train(config, small.vectors(), client_rule=rule)
    assert "The client rule has operations that XLA cannot" in capsys.readouterr().err
    assert result["compilations"] == 0 and result["test"]["accuracy"] > 0.9


def test_a_cpu_stays_in_float32_and_still_resumes_what_it_began_in_bfloat16(monkeypatch, capsys):
    def task(**settings):
        config = small.config("unused", compile="always", **small.TINY_RESNET | settings)
        return task_of(config, images())

    exact, asked = task(), task(mixed_precision=True)
    assert "is for GPUs. This run stays in float32." in capsys.readouterr().err
    assert asked.extractor.fingerprint == exact.extractor.fingerprint
    monkeypatch.setattr("filmfed.training.task.why_not_bfloat16", lambda *_: None)
    train = exact.dataset.train
    assert identity_of(asked, train) == identity_of(task(mixed_precision=True), train)


@pytest.mark.parametrize(("factor", "is_kept"), [(1, True), (1.1, False), (np.inf, False)])
def test_a_gpu_gives_up_bfloat16_where_the_features_are_far_off(monkeypatch, factor, is_kept):
    monkeypatch.setattr(Placement, "has_gpu", True)
    settings = BackboneSettings(**small.TINY_RESNET)
    mixed, exact = load_extractor(settings, mixed_precision=True), load_extractor(settings)
    features = mixed.features
    mixed.features = lambda *given: factor * features(*given)
    assert (why_not_bfloat16(mixed, exact, Placement(("/device:CPU:0",))) is None) == is_kept
