"""Compares the mean with a coordinate-wise median when some clients send harmful updates.

filmfed cannot account for an aggregator of your own, so these runs have no privacy.
"""

import math

import numpy as np
import tensorflow as tf

from filmfed import fl, imagesets

ATTACKERS = [f"user{number}" for number in range(10)]


class SgdWithAttackers(fl.ClientRule):
    """Every client runs SGD. An attacker then sends its update reversed, and ten times as long."""

    def step(self, gradient, client, broadcast):
        return gradient.times(-0.1), {}

    def finish(self, client, broadcast):
        factors = tf.where(client.is_among(ATTACKERS), -10.0, 1.0)  # One for each client.
        sent = {name: tf.einsum("c,c...->c...", factors, x) for name, x in client.update.items()}
        return {"update": sent}


def median(updates):
    """Takes the cohort's updates, [clients, numbers], and returns the server's, [numbers]."""
    return np.median(updates, axis=0)


rng = np.random.default_rng(0)  # Made-up feature vectors of three classes, for 50 users.
labels = rng.integers(3, size=900)
features = np.float32(3 * np.eye(3, 8)[labels] + rng.standard_normal((900, 8)))
arrays = {
    "x_train": features[:800],
    "y_train": labels[:800],
    "client_train": [f"user{number // 16}" for number in range(800)],
    "x_test": features[800:],
    "y_test": labels[800:],
}
data = imagesets.from_arrays(arrays)

config = fl.FederatedConfig(
    adaptation="head",
    algorithm="fedavg",
    epsilon=math.inf,
    total_rounds=20,
    clients_per_round=50,
)
with_mean = fl.train(config, data, client_rule=SgdWithAttackers())
with_median = fl.train(config, data, client_rule=SgdWithAttackers(), aggregator=median)

print(f"{len(ATTACKERS)} of the 50 clients attack. Neither run has any privacy.")
print("Test accuracy with the mean:", with_mean["test"]["accuracy"])
print("Test accuracy with the median:", with_median["test"]["accuracy"])
