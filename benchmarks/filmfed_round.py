"""A workload on filmfed, through `fl.train`. Further arguments are NAME=INTEGER settings."""

import csv
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import workloads
from filmfed import fl, imagesets
from filmfed.models.task import Task


def main() -> None:
    workload, path, rounds = workloads.arguments()
    images, labels = workload.client_data(path)
    owners = np.repeat(np.arange(workload.clients), workload.examples_per_client)
    arrays = {"x_train": np.concatenate(images), "y_train": labels.ravel(), "client_train": owners}
    dataset = imagesets.from_arrays(arrays)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FILMFED_CACHE"] = scratch
        settings = {
            "adaptation": workload.adaptation,
            "image_size": workloads.IMAGE_SIZE,
            "total_rounds": rounds,
            "sampler": "fixed",
            "clients_per_round": workload.cohort,
            "client_epochs_per_round": workload.epochs,
            "client_batch_size": workloads.BATCH_SIZE,
            "client_learning_rate": workloads.CLIENT_RATE,
            "server_learning_rate": workloads.SERVER_RATE,
            "noise_multiplier": workloads.NOISE_MULTIPLIER,
            "l2_norm_clip": workloads.CLIP,
            "target_unclipped_quantile": 0,
            "accountant": "rdp",
            "output_dir": f"{scratch}/run",
        } | {name: int(value) for name, value in (word.split("=") for word in sys.argv[4:])}
        config, more = fl.FederatedConfig(**settings), {}  # type: ignore[arg-type]
        if workload.adaptation == "head":
            task, started = Task(config, dataset), time.perf_counter()
            task.features(dataset.train)
            more["cache_fill_seconds"] = time.perf_counter() - started
        fl.train(config, dataset)
        with open(Path(scratch, "run", "metrics.csv"), newline="") as file:
            workloads.announce([float(row["seconds"]) for row in csv.DictReader(file)], 0, **more)


if __name__ == "__main__":
    main()
