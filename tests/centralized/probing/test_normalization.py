import numpy as np
import pytest

from filmfed.centralized.normalizers import ChannelStatistics
from filmfed.errors import InputError
from filmfed.models.classifier import Normalization
from filmfed.privacy.secret import Secret

STATISTICS = ChannelStatistics(8.0, mean_clip=2.0, square_clip=3.0)


class Maps:
    """Feature maps, as `Inputs`."""

    def __init__(self, values):
        self._values, self.split, self.labels = (
            values.astype(np.float32),
            self,
            np.zeros(len(values)),
        )

    def __len__(self):
        return len(self._values)

    def read(self, positions):
        return self._values[positions]


def total(power, values, noise):
    return len(values) * STATISTICS.moment(power, Normalization(), Maps(values), noise, Secret(0))


@pytest.mark.parametrize(("power", "clip"), [(1, 2.0), (2, 3.0)])
def test_one_example_moves_a_statistic_by_at_most_its_clip(power, clip):
    values = np.random.default_rng(0).normal(size=(6, 2, 2, 5))
    values[-1] *= 100
    move = total(power, values, 0.0) - total(power, values[:-1], 0.0)
    assert np.linalg.norm(move) == pytest.approx(clip, rel=1e-4)


def test_the_statistics_get_independent_noise_of_the_stated_size():
    mean, square = (total(power, np.zeros((4, 1, 1, 5000)), 8.0) for power in (1, 2))
    assert (np.std(mean), np.std(square)) == pytest.approx((16, 24), rel=0.04)
    assert abs(np.corrcoef(mean, square)[0, 1]) < 0.05


def test_without_noise_every_channel_is_standardised():
    values = np.random.default_rng(0).normal([0.3, -0.2], [0.1, 0.2], (50, 3, 3, 2))
    fitted = STATISTICS.fit(Normalization(), Maps(values), (0.0, 0.0), Secret(0))
    standard = fitted(values.astype(np.float32)).reshape(-1, 2)
    np.testing.assert_allclose([standard.mean(0), standard.std(0)], [[0, 0], [1, 1]], atol=1e-3)


def test_the_statistics_are_paid_for_out_of_the_budget(learner, blobs):
    free, paid = (
        learner(*blobs(30, 0), epsilon=1, delta=1e-5, private_normalization=on).plan
        for on in (False, True)
    )
    assert paid.epsilon([]) == pytest.approx(0.695, abs=1e-3)
    assert 0.99 < paid.epsilon() <= 1
    assert paid.noise_multiplier > 1.2 * free.noise_multiplier


def test_statistics_that_cost_the_whole_budget_are_refused(learner, blobs):
    with pytest.raises(InputError, match="statistics alone"):
        _ = learner(*blobs(30, 0), epsilon=0.5, private_normalization=True).plan
