"""Under `--engine=tf_privacy`, one added example moves a step's sum by at most the clip."""

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.devices.feeds.inputs import Inputs
from filmfed.training.means import PrivateMean
from tests.centralized.small import blobs, descent_of, flat
from tests.privacy.cases import Case
from tests.privacy.test_sensitivity import assert_bounded

CLIP = 0.01
FINITE, NOT_FINITE = [1.0, 1e6, 1e15], [1e20, 3e38, np.inf, np.nan]


class Scaled(Inputs):
    """Features of which the first is scaled. No reader would let through one that is not finite."""

    def __init__(self, inputs, scale):
        super().__init__(inputs.split)
        self._inputs, self._scale = inputs, np.float32(scale)

    def read(self, positions, keys=None):
        features = np.tanh(self._inputs.read(positions))
        features[positions == 0] *= self._scale
        return features


def moves(scales):
    """How far the first example moves the sum of five others, in clips, at each scale."""
    learner = descent_of(
        blobs(6), engine="tf_privacy", noise_multiplier=1, l2_norm_clip=CLIP, physical_batch_size=4
    )
    kernel = np.random.default_rng(0).standard_normal((1, 8, 3), np.float32)
    kernel[0, :, 0] = -np.sign(learner.inputs.read(np.arange(1))[0])  # It gets that one wrong.
    weights = {"head.weight": tf.constant(kernel), "head.bias": tf.zeros([1, 3])}

    def total(scale, sample):
        sums = learner.sums(Scaled(learner.inputs, scale), False)
        return flat(sums(weights, [np.array(sample)], 0).totals)

    others = total(1, [1, 2, 3, 4, 5])
    assert np.linalg.norm(others) > CLIP / 2
    return [np.linalg.norm(total(scale, [1, 2, 0, 3, 4, 5]) - others) / CLIP for scale in scales]


def test_a_huge_gradient_is_clipped_and_one_that_is_not_finite_spoils_no_other():
    expected = [1] * len(FINITE) + [0] * len(NOT_FINITE)
    assert moves(FINITE + NOT_FINITE) == pytest.approx(expected, abs=1e-5)


def test_a_whole_run_keeps_the_bound_and_one_with_a_broken_clip_is_caught(monkeypatch):
    assert_bounded(Case("train", "vectors", "extreme", "middle", {"engine": "tf_privacy"}))
    summed = PrivateMean.summed

    def too_long(mean, gradients):
        return {name: 1.01 * total for name, total in summed(mean, gradients).items()}

    monkeypatch.setattr(PrivateMean, "summed", too_long)
    with pytest.raises(AssertionError, match=r"1\.01"):
        assert_bounded(Case("train", "vectors", "ordinary", "start", {"engine": "tf_privacy"}))
