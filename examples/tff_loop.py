"""Trains a Keras model with DP-FedAdam in a TFF loop of your own: `initialize`, then `next`.

The noise is calibrated for Poisson sampling. So ε is true only because this loop lets each client
join each round independently, at the config's rate, and keeps those draws secret.
"""

import numpy as np
import tensorflow as tf

from filmfed import fl

CLIENTS = 400

rng = np.random.default_rng(0)  # Made-up images: two for each client, and 100 to test on.
labels = rng.integers(3, size=900, dtype="int32")
images = rng.integers(128, size=(900, 16, 16, 3), dtype="uint8")
images[np.arange(900), :, :, labels] += 127  # Each class has its own colour.


def client_dataset(client):
    own = slice(2 * client, 2 * client + 2)
    return tf.data.Dataset.from_tensor_slices((images[own], labels[own])).batch(2)


model = tf.keras.Sequential(
    [
        tf.keras.Input((16, 16, 3)),
        tf.keras.layers.Rescaling(1 / 127.5, offset=-1),  # Pixels arrive from 0 to 255.
        tf.keras.layers.GlobalAveragePooling2D(),
        tf.keras.layers.Dense(3, kernel_initializer="zeros"),
    ]
)
config = fl.FederatedConfig(epsilon=8, delta=1e-5, total_rounds=15, clients_per_round=20)
process = fl.build_learning_process(config, model=model, num_classes=3, population=CLIENTS)

sampler = np.random.default_rng()  # It has no seed, since whoever knows the cohorts learns more.
state = process.initialize()
for _ in range(config.total_rounds):
    cohort = np.flatnonzero(sampler.random(CLIENTS) < config.clients_per_round / CLIENTS)
    result = process.next(state, [client_dataset(client) for client in cohort])
    state = result.state  # `result.metrics` has the training loss, which ε does not cover.

trained = process.get_model_weights(state).values()
for variable, value in zip(model.trainable_weights, trained, strict=True):
    variable.assign(value)
accuracy = np.mean(np.argmax(model(images[800:]), axis=1) == labels[800:])
print(f"Each client has ε = {config.epsilon:g} at δ = {config.delta:g}.")
print("Test accuracy:", accuracy)
