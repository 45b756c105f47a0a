"""Follows a metric of your own on validation data, and stops when it no longer improves."""

import numpy as np

from filmfed import fl, imagesets


def worst_class_accuracy(labels, logits):
    is_right = logits.argmax(1) == labels
    return min(is_right[labels == label].mean() for label in np.unique(labels))


def has_stalled(progress):
    scores = [row["validation_worst_class"] for row in progress.history]
    rounds_since_best = len(scores) - 1 - np.argmax(scores)
    return rounds_since_best >= 5


rng = np.random.default_rng(0)  # Made-up feature vectors of three classes, for 200 users.
labels = rng.integers(3, size=1000)
features = np.float32(4 * np.eye(3, 8)[labels] + rng.standard_normal((1000, 8)))
arrays = {
    "x_train": features[:800],
    "y_train": labels[:800],
    "client_train": np.arange(800) // 4,
    "x_val": features[800:900],
    "y_val": labels[800:900],
    "x_test": features[900:],
    "y_test": labels[900:],
}
data = imagesets.from_arrays(arrays)

config = fl.FederatedConfig(
    adaptation="head", epsilon=8, total_rounds=200, clients_per_round=50, rounds_per_eval=1
)
metrics = {"worst_class": worst_class_accuracy}
result = fl.train(config, data, metrics=metrics, callback=has_stalled)

print(result.history[["round", "validation_worst_class"]].tail())
print("Stopped after round", result["stopped_after"])
print("Test accuracy:", result["test"]["accuracy"])
