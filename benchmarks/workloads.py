"""The timed federated workloads, shared by filmfed and its peers. Needs only NumPy."""

import dataclasses
import json
import resource
import sys

import numpy as np

IMAGE_SIZE, CLASSES, BATCH_SIZE = 64, 100, 16
CLIP, NOISE_MULTIPLIER = 0.1, 0.1
CLIENT_RATE, SERVER_RATE, ADAPTIVITY = 0.1, 0.01, 0.01


@dataclasses.dataclass(frozen=True)
class Workload:
    """DP-FedAdam on the pretrained ResNet-18, with a fixed clip and fixed-size cohorts."""

    adaptation: str
    clients: int
    examples_per_client: int
    cohort: int
    epochs: int

    @property
    def images_per_round(self) -> int:
        return self.cohort * self.examples_per_client * self.epochs

    def client_data(self, path: str) -> tuple[np.ndarray, np.ndarray]:
        """Images and labels of a CIFAR-100 `.npz`, as [clients, examples, ...]."""
        with np.load(path) as data:
            images, labels = data["x_train"], data["y_train"]
        shape = self.clients, self.examples_per_client
        rows = np.random.default_rng(0).choice(len(labels), shape, replace=False)
        return images[rows], labels[rows]


WORKLOADS = {
    "small": Workload("film", 1000, 2, 100, 1),
    "large": Workload("film", 100, 16, 20, 2),
    "head": Workload("head", 1000, 2, 100, 1),
    "all": Workload("all", 100, 16, 20, 2),
}


def arguments() -> tuple[Workload, str, int]:
    """A contender's command line: WORKLOAD DATA ROUNDS."""
    return WORKLOADS[sys.argv[1]], sys.argv[2], int(sys.argv[3])


def announce(seconds: list[float], child_mb: int = 0, **more: float) -> None:
    """A contender's last line. The first round, which traces and warms up, is left out."""
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10) + child_mb
    print(
        json.dumps({"seconds": float(np.median(seconds[1:])), "peak_mb": peak, **more}), flush=True
    )
