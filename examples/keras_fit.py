"""Trains FiLM and a head by `Model.fit`, with one of TF Privacy's optimizers. It states no ε.

The optimizer clips each example's gradient and adds noise, but nothing here accounts for that.
`fit` shuffles, so the usual ε of DP-SGD, which assumes Poisson sampling, does not apply. The noise
is TensorFlow's own, which is not cryptographic and which a global seed repeats. For a guarantee,
use `train --engine=tf_privacy` or `centralized.DPOptimizer`.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Before TensorFlow loads. Keras 3 refuses the optimizer.

import numpy as np
import tensorflow as tf

from filmfed import models
from filmfed.centralized import tf_privacy

rng = np.random.default_rng(0)
labels = rng.integers(3, size=420)
images = rng.integers(128, size=(420, 16, 16, 3)).astype("float32")
images[np.arange(420), :, :, labels] += 127  # Each class has its own colour.

# Leave out `tiny` for the pretrained network.
tiny = {"random_weights": True, "width": 8, "feature_block": 1}
backbone = models.keras_backbone("resnet18", adaptation="film", image_size=16, **tiny)
model = tf.keras.Sequential([backbone, tf.keras.layers.Dense(3, kernel_initializer="zeros")])

optimizer = tf_privacy.DPKerasAdamOptimizer(
    l2_norm_clip=1.0, noise_multiplier=1.0, learning_rate=0.03
)
# The optimizer needs each example's loss, and not their mean.
loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")
model.compile(optimizer, loss)
model.fit(images[:320], labels[:320], batch_size=16, epochs=2, verbose=0)

predictions = np.argmax(model(images[320:]), axis=1)
print("Test accuracy:", np.mean(predictions == labels[320:]))
print("This run has no ε.")
