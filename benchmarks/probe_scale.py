"""Speed and memory of a DP-SGD probe at ImageNet's size, on generated vectors.

python -m benchmarks.probe_scale SCRATCH_DIR

It writes 10.5 GB under SCRATCH_DIR, and deletes them. A step's useful work is two matrix
products, forward and backward, and is compared with the machine's best rate for such a product.
"""

import argparse
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from filmfed.backend import tf
from filmfed.centralized import ProbeConfig
from filmfed.centralized.learner import Job
from filmfed.centralized.run import learner_of
from filmfed.imagesets.readers.arrays import read_arrays
from filmfed.models.prediction import Predictor
from filmfed.runs.run_folder import peak_rss_mb
from filmfed.spec.request import Request
from filmfed.training.task import Task

WIDTH, CLASSES, BATCH = 2_048, 1_000, 16_384
ROWS_PER_WRITE = 4_000


def write_vectors(folder: Path, count: int) -> None:
    """Writes one random block over and over, since speed does not depend on the values."""
    rng = np.random.default_rng(0)
    block = rng.standard_normal((ROWS_PER_WRITE, WIDTH), np.float32)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, WIDTH)}
    with open(folder / "x_train.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, count, ROWS_PER_WRITE):
            file.write(block[: count - start].data)
        file.flush()
        os.fsync(file.fileno())  # Or the system would still be writing while steps are timed.
    np.save(folder / "y_train.npy", np.arange(count) % CLASSES)


def evict(path: Path) -> None:
    """Drops a file from the operating system's cache, so that reads go to the disk."""
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds(action: Callable[[], object]) -> float:
    """Returns the time that a call takes."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def matrix_product_gflops() -> float:
    """Returns the best rate of several matrix products, by NumPy and by TensorFlow."""
    left, right = np.ones((BATCH // 2, WIDTH), np.float32), np.ones((WIDTH, CLASSES), np.float32)
    tensors = tf.constant(left), tf.constant(right)
    products = [lambda: left @ right, lambda: tf.matmul(*tensors).numpy()]
    best = min(seconds(product) for product in products for _ in range(5))
    return 2 * left.size * CLASSES / best / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--examples", type=int, default=1_280_000)
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()

    config = ProbeConfig(benchmark=True, epsilon=3, batch_size=BATCH, l2_norm_clip=1)
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        write_vectors(Path(folder), options.examples)
        dataset = read_arrays(Path(folder))
        request = Request("probe", config)
        task = Task(request.spec.model, dataset, request.execution)
        learner = learner_of(Job.of(request.spec, task, dataset.train))
        learner.step(0)  # Calibrates and traces.
        steps = itertools.count(1)

        def median_step(count: int) -> float:
            return statistics.median(
                seconds(lambda: learner.step(next(steps))) for _ in range(count)
            )

        times = {"cached_by_the_system": median_step(options.steps)}
        # A run ends by scoring the training split, which must stay within the memory too.
        sample = task.inputs(dataset.train.subset(np.arange(options.examples // 16)))
        Predictor(learner.classifier, task.placement).evaluate(learner.weights(), sample)
        evict(Path(folder) / "x_train.npy")
        times["from_the_disk"] = median_step(max(1, options.steps // 4))
    machine, work = matrix_product_gflops(), 4 * BATCH * WIDTH * CLASSES / 1e9
    figures = {
        "matrix_product_gflops": machine,
        "seconds_per_step": times,
        "share_of_matrix_product_rate": {name: work / t / machine for name, t in times.items()},
        "peak_rss_mb": peak_rss_mb(),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
