"""Tries a client algorithm of your own under user-level DP: local Adagrad."""

import numpy as np
import tensorflow as tf

from filmfed import fl, imagesets


class Adagrad(fl.ClientRule):
    """Every tensor has a leading axis of clients, so many clients take this step at once."""

    specs = fl.RuleSpecs(memory=("squares",))

    def __init__(self, learning_rate):
        self.learning_rate = learning_rate

    def step(self, gradient, client, broadcast):
        change, squares = {}, {}
        for name, value in gradient.items():
            squares[name] = client.memory["squares"][name] + value**2
            change[name] = -self.learning_rate * value * tf.math.rsqrt(squares[name] + 1e-8)
        return change, {"squares": squares}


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

config = fl.FederatedConfig(adaptation="head", epsilon=4, total_rounds=20, client_batch_size=2)
result = fl.train(config, data, client_rule=Adagrad(learning_rate=0.1))
print(f"Test accuracy: {result['test']['accuracy']} at ε = {result['privacy']['epsilon']:.2f}")
