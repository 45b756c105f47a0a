"""Codecs send what they say, and leave the clip and ε as they were."""

import numpy as np
import pytest

from filmfed import fl
from filmfed.backend import tf
from filmfed.fl.parts import Parts
from filmfed.privacy import BudgetConfig, compute_budget
from tests.fl import small
from tests.specs import spec_of

MESSAGE = tf.constant(np.random.default_rng(0).standard_normal(40), tf.float32)


def codec_of(compression, **settings):
    return Parts().codec_for(
        spec_of(small.config("unused", compression=compression, **settings)).rounds.codec
    )


def received(codec, draw):
    key = tf.constant([draw, 0], tf.int64)
    return codec.decode(codec.encode(MESSAGE, key, key), len(MESSAGE), key).numpy()


def test_quantizing_uses_its_levels_and_keeps_the_mean():
    codec = codec_of("quantize", bits=2)
    draws = np.array([received(codec, draw) for draw in range(400)])
    assert len(np.unique(draws)) == 4
    np.testing.assert_allclose(draws.mean(0), MESSAGE, atol=0.15)
    assert codec.bytes_up(2048) == 2048 * 2 // 8 + 2 * 4


def test_top_k_keeps_the_largest_numbers():
    codec = codec_of("top_k", kept_fraction=0.1)
    is_kept = np.abs(MESSAGE) >= np.sort(np.abs(MESSAGE))[-4]
    np.testing.assert_array_equal(received(codec, 0), np.where(is_kept, MESSAGE, 0))
    assert codec.bytes_up(40) == 4 * (32 + 6) // 8


def test_a_projection_is_short_and_right_on_average():
    codec, key = codec_of("project", kept_fraction=0.25), tf.zeros([2], tf.int64)
    assert 4 * len(codec.encode(MESSAGE, key, key)) == codec.bytes_up(40) == 40
    draws = [received(codec, draw) for draw in range(600)]
    np.testing.assert_allclose(np.mean(draws, 0), MESSAGE, atol=0.3)


@pytest.mark.parametrize(
    ("settings", "bytes_each"),
    [
        ({"compression": "quantize", "bits": 4}, 11 + 4),
        ({"compression": "top_k", "kept_fraction": 0.3}, 33),
        ({"compression": "project", "kept_fraction": 0.5}, 4 * 11),
    ],
)
def test_a_run_learns_on_both_routes_and_records_its_bytes(tmp_path, settings, bytes_each):
    settings = settings | {"noise_multiplier": 0.5, "accountant": "rdp", "delta": 1e-3}
    settings |= {"total_rounds": 20, "clients_per_round": 30}
    data = small.vectors([3] * 60)
    result = fl.train(small.config(tmp_path / "plain", compile="never", **settings), data)
    if settings["compression"] != "top_k":  # The others draw random numbers.
        fl.train(small.config(tmp_path / "compiled", compile="always", **settings), data)
        small.assert_same(
            small.weights_of(tmp_path / "compiled"), small.weights_of(tmp_path / "plain"), 2e-3
        )
    assert result["test"]["accuracy"] >= 0.9
    assert list(result.history["bytes_up"]) == list(bytes_each * result.history["clients"])
    assert result["communication"]["bytes_up"] == result.history["bytes_up"].sum()
    plain = BudgetConfig(
        noise_multiplier=0.5, sampling_rate=0.5, steps=20, delta=1e-3, accountant="rdp"
    )
    assert result["privacy"]["epsilon"] == compute_budget(plain).epsilon


def test_the_clip_comes_after_a_codec_that_enlarges(tmp_path):
    class Enlarging(fl.Codec):
        def encode(self, message, own_key, shared_key):
            return 1000 * message

        def bytes_up(self, size):
            return 4 * size

    settings = {"algorithm": "fedavg", "total_rounds": 1, "clients_per_round": 1}
    config = small.config(tmp_path, noise_multiplier=0, l2_norm_clip=2, **settings)
    fl.train(config, small.vectors([5]), codec=Enlarging())
    moved = np.concatenate([np.ravel(value) for value in small.weights_of(tmp_path).values()])
    assert np.linalg.norm(moved) == pytest.approx(2)
