"""A workload on filmfed, through `fl.train`, on whichever device there is."""

import csv
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from filmfed import fl, imagesets
from filmfed.spec.request import Request
from filmfed.training.task import Task


def dataset_of(workload: workloads.Workload, path: str) -> imagesets.Dataset:
    """Returns the workload's clients, drawn from the CIFAR-100 file at `path`."""
    images, labels = map(np.concatenate, workload.client_data(path))
    owners = np.repeat(np.arange(workload.clients), workload.sizes)
    return imagesets.from_arrays({"x_train": images, "y_train": labels, "client_train": owners})


def config_of(workload: workloads.Workload, **changes: Any) -> fl.FederatedConfig:
    """Returns the workload's config, with any changes."""
    settings: dict[str, Any] = {
        "benchmark": True,
        "adaptation": workload.adaptation,
        "image_size": workload.image_size,
        "sampler": "fixed",
        "clients_per_round": workload.cohort,
        "client_epochs_per_round": workload.epochs,
        "client_batch_size": workload.batch_size,
        "client_learning_rate": workloads.CLIENT_RATE,
        "server_learning_rate": workloads.SERVER_RATE,
        "noise_multiplier": workloads.NOISE_MULTIPLIER,
        "l2_norm_clip": workloads.CLIP,
        "target_unclipped_quantile": 0,
        "accountant": "rdp",
    }
    if workload.adaptation == "lora":
        settings["lora_rank"] = workloads.LORA_RANK
    return fl.FederatedConfig(**settings | changes)


def main() -> None:
    workload, path, rounds, settings = workloads.arguments()
    dataset = dataset_of(workload, path)
    more = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FILMFED_CACHE"] = scratch
        config = config_of(workload, total_rounds=rounds, output_dir=f"{scratch}/run", **settings)
        if workload.adaptation == "head":
            request = Request("fl-train", config)
            task = Task(request.spec.model, dataset, request.execution)
            started = time.perf_counter()
            task.features(dataset.train)
            more["cache_fill_seconds"] = time.perf_counter() - started
        fl.train(config, dataset)
        with open(Path(scratch, "run", "metrics.csv"), newline="") as file:
            seconds = [float(row["seconds"]) for row in csv.DictReader(file)]
        workloads.announce(seconds, first_seconds=seconds[0], **more)


if __name__ == "__main__":
    main()
