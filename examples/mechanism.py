"""Gives a mechanism of your own its ε: Gaussian noise that halves over the run."""

import collections

import dp_accounting as dp
import numpy as np

from filmfed import fl, imagesets, privacy


class FallingNoise(privacy.Mechanism):
    """filmfed samples, clips and sums, and finds the multiplier at which `event` meets ε."""

    def share(self, step):
        return 1.0 if step < 10 else 0.5

    def release(self, total, release, state):
        deviation = self.share(release.index) * release.noise_multiplier * release.clip
        return total + deviation * release.normal(len(total)), state

    def event(self, sampler, noise_multiplier, steps):
        rounds_at = collections.Counter(self.share(step) for step in range(steps))
        events = []
        for share, count in sorted(rounds_at.items()):
            noise = dp.GaussianDpEvent(float(share * noise_multiplier))
            one_round = dp.PoissonSampledDpEvent(sampler.rate, noise)
            events.append(dp.SelfComposedDpEvent(one_round, count))
        return dp.ComposedDpEvent(events)


rng = np.random.default_rng(0)  # Made-up feature vectors of three classes, for 200 users.
labels = rng.integers(3, size=900)
features = np.float32(3 * np.eye(3, 8)[labels] + rng.standard_normal((900, 8)))
arrays = {
    "x_train": features[:800],
    "y_train": labels[:800],
    "client_train": np.arange(800) // 4,
    "x_test": features[800:],
    "y_test": labels[800:],
}
data = imagesets.from_arrays(arrays)

config = fl.FederatedConfig(adaptation="head", epsilon=4, total_rounds=20, clients_per_round=50)
result = fl.train(config, data, mechanism=FallingNoise())
print(privacy.statement(privacy.Guarantee.from_dict(result["privacy"])))
print("Test accuracy:", result["test"]["accuracy"])
