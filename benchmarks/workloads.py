"""The timed federated workloads, shared by filmfed and its peers. Needs only NumPy."""

import dataclasses
import json
import resource
import sys
from typing import Any

import numpy as np

CLASSES = 100
LORA_RANK = 4
CLIP, NOISE_MULTIPLIER = 0.1, 0.1
CLIENT_RATE, SERVER_RATE, ADAPTIVITY = 0.1, 0.01, 0.01


@dataclasses.dataclass(frozen=True)
class Workload:
    """DP-FedAdam on the pretrained ResNet-18, with a fixed clip and fixed-size cohorts.

    Without `examples_per_client`, clients are as uneven as FLAIR's: median 2, mean 8.
    """

    adaptation: str
    clients: int
    examples_per_client: int | None
    cohort: int
    epochs: int
    image_size: int = 64
    batch_size: int = 16

    @property
    def sizes(self) -> np.ndarray:
        """The number of examples of each client."""
        if self.examples_per_client:
            return np.full(self.clients, self.examples_per_client)
        sizes = np.random.default_rng(0).lognormal(0.55, 1.75, self.clients)
        return sizes.round().clip(1, 512).astype(int)

    @property
    def images_per_round(self) -> float:
        """The mean number of images that a round trains on, counting each epoch."""
        return float(self.cohort * self.sizes.mean() * self.epochs)

    def client_data(self, path: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Returns each client's images and labels, from a CIFAR-100 `.npz`."""
        with np.load(path) as data:
            images, labels = data["x_train"], data["y_train"]
        rows = np.resize(np.random.default_rng(0).permutation(len(labels)), self.sizes.sum())
        ends = np.cumsum(self.sizes)[:-1]
        return np.split(images[rows], ends), np.split(labels[rows], ends)


WORKLOADS = {
    "small": Workload("film", 1000, 2, 100, 1),
    "small-lora": Workload("lora", 1000, 2, 100, 1),
    "large": Workload("film", 100, 16, 20, 2),
    "head": Workload("head", 1000, 2, 100, 1),
    "all": Workload("all", 100, 16, 20, 2),
    "cifar": Workload("film", 100, 100, 20, 5, image_size=224, batch_size=100),
    "flair": Workload("film", 2000, None, 200, 2, image_size=224),
    "flair-all": Workload("all", 2000, None, 200, 2, image_size=224),
}


def arguments() -> tuple[Workload, str, int, dict[str, Any]]:
    """Parses the command line: WORKLOAD DATA ROUNDS, then NAME=VALUE settings of filmfed.

    Of those, `image_size` changes the workload, and so applies to every library.
    """
    name, path, rounds, *words = sys.argv[1:]
    pairs = (word.split("=") for word in words)
    settings = {key: value if value.isalpha() else json.loads(value) for key, value in pairs}
    settings = {key: {"true": True, "false": False}.get(x, x) for key, x in settings.items()}
    size = settings.pop("image_size", WORKLOADS[name].image_size)
    return dataclasses.replace(WORKLOADS[name], image_size=size), path, int(rounds), settings


def announce(seconds: list[float], child_mb: int = 0, **more: float) -> None:
    """Prints the figures as JSON. The first round, which traces and warms up, is left out."""
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10) + child_mb
    print(
        json.dumps({"seconds": float(np.median(seconds[1:])), "peak_mb": peak, **more}), flush=True
    )
