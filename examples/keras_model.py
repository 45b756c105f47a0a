"""Trains chosen layers of your own Keras model, with your own loss, under user-level DP."""

import keras
import numpy as np

from filmfed import fl, imagesets, models, privacy

rng = np.random.default_rng(0)
labels = rng.integers(3, size=900)
images = rng.integers(128, size=(900, 16, 16, 3), dtype="uint8")
images[np.arange(900), :, :, labels] += 127  # Each class has its own colour.
arrays = {
    "x_train": images[:800],
    "y_train": labels[:800],
    "client_train": np.arange(800) // 2,
    "x_test": images[800:],
    "y_test": labels[800:],
}
data = imagesets.from_arrays(arrays)

keras.utils.set_random_seed(0)  # With the same weights, running this again finds the same run.
model = keras.Sequential(
    [
        keras.Input((16, 16, 3)),
        keras.layers.Rescaling(1 / 127.5, offset=-1),  # Pixels arrive from 0 to 255.
        keras.layers.Conv2D(16, 3, activation="relu", trainable=False),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(3),
    ]
)


def smoothed_cross_entropy(labels, logits):
    targets = keras.ops.one_hot(labels, 3)
    return keras.losses.categorical_crossentropy(
        targets, logits, from_logits=True, label_smoothing=0.1
    )


config = fl.FederatedConfig(
    epsilon=8,
    total_rounds=15,
    clients_per_round=40,
    client_learning_rate=0.1,
    server_learning_rate=0.1,
    output_dir="runs/keras_model",
)
result = fl.train(config, data, model=model, loss=smoothed_cross_entropy)
print(privacy.statement(privacy.Guarantee.from_dict(result["privacy"])))

trained = models.load_keras_model(config.output_dir)  # Your own `model` is as it was.
predictions = np.argmax(trained(images[800:]), axis=1)
print("Test accuracy:", np.mean(predictions == labels[800:]))
