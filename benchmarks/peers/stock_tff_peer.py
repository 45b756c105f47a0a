"""A workload on TFF as its tutorials use it: `from_keras_model`, on the default executor."""

import os
import re
import time
from pathlib import Path
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # TFF takes only Keras 2's models.

import numpy as np
import psutil

from benchmarks import workloads
from filmfed import models
from filmfed.backend import tf
from filmfed.fl import tff


def main() -> None:
    workload, path, rounds, _ = workloads.arguments()
    images, labels = workload.client_data(path)
    size, learning = workload.image_size, tff.learning
    pretrained = models.keras_backbone(image_size=size, adaptation=workload.adaptation)

    def dataset(client: int) -> tf.data.Dataset:
        pair = tf.image.resize(images[client], [size, size]), labels[client]
        return (
            tf.data.Dataset.from_tensor_slices(pair)
            .repeat(workload.epochs)
            .batch(workload.batch_size)
        )

    spec = dataset(0).element_spec

    def model() -> Any:
        head = tf.keras.layers.Dense(workloads.CLASSES, kernel_initializer="zeros")
        layers = [tf.keras.Input([size, size, 3]), tf.keras.models.clone_model(pretrained), head]
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return learning.models.from_keras_model(tf.keras.Sequential(layers), loss, spec)

    process = learning.algorithms.build_unweighted_fed_avg(
        model,
        learning.optimizers.build_sgdm(workloads.CLIENT_RATE),
        learning.optimizers.build_adam(workloads.SERVER_RATE, epsilon=workloads.ADAPTIVITY),
        model_aggregator=tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(
            workloads.NOISE_MULTIPLIER, workload.cohort, workloads.CLIP
        ),
    )
    tff.backends.native.set_sync_local_cpp_execution_context()
    try:
        state, seconds = process.initialize(), []
        start = learning.models.ModelWeights(
            [weight.numpy() for weight in pretrained.trainable_weights]
            + list(process.get_model_weights(state).trainable[-2:]),
            [weight.numpy() for weight in pretrained.non_trainable_weights],
        )
        state = process.set_model_weights(state, start)
        for index in range(rounds):
            cohort = np.random.default_rng(index).choice(workload.clients, workload.cohort, False)
            started = time.perf_counter()
            state = process.next(state, [dataset(client) for client in cohort]).state
            seconds.append(time.perf_counter() - started)
        workloads.announce(seconds, sum(map(_peak_mb, psutil.Process().children())))
    finally:
        for worker in psutil.Process().children():
            worker.kill()
    os._exit(0)  # The stock context's destructor would print a traceback.


def _peak_mb(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10


if __name__ == "__main__":
    main()
