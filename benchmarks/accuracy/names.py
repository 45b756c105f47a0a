"""`auto` on SigLIP, with and without the names of the classes. Runs resume.

DATA is a folder with each set's `.npz` file.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.accuracy.runs import SEEDS, mean_and_deviation, test_score
from filmfed import centralized, fl
from filmfed.imagesets import DataSettings, load_dataset


class Row(NamedTuple):
    """A data set and its training images of each class. Without users, each seed draws them."""

    data: str
    per_class: int
    users: int | None
    epsilons: tuple[float, ...]


ROWS = {
    "eurosat": Row("eurosat", 80, 200, (1, 2, 8)),
    "cifar100": Row("cifar100", 20, 200, (1, 2, 8)),
    "cifar100_500": Row("cifar100", 100, 500, (2, 8)),
    "cifar10_shots": Row("cifar10", 10, None, (1,)),
}


def result(row: Row, data: Path, **flags: Any) -> dict[str, Any]:
    """Returns the result of one run."""
    dataset = load_dataset(DataSettings(data_path=f"{data / row.data}.npz", benchmark=True))
    flags |= {"model_type": "siglip_base", "benchmark": True}
    if not row.users:
        config = centralized.TrainConfig(method="auto", examples_per_class=row.per_class, **flags)
        return centralized.train(config, dataset)
    labels = dataset.train.labels
    first = [np.flatnonzero(labels == label)[: row.per_class] for label in np.unique(labels)]
    dataset = dataclasses.replace(dataset, train=dataset.train.subset(np.concatenate(first)))
    flags |= {"partition": "iid", "num_clients": row.users}
    return fl.train(fl.FederatedConfig(algorithm="auto", **flags), dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/names"))
    options = parser.parse_args()
    print("| Data | ε | Names alone | No names | Both |\n| --- | --- | --- | --- | --- |")
    for name in options.rows:
        for epsilon in ROWS[name].epsilons:
            without, both = (
                [
                    result(
                        ROWS[name],
                        options.data,
                        epsilon=epsilon,
                        seed=seed,
                        text_prior=text_prior,
                        output_dir=options.output_dir / f"{name}-{epsilon}-{text_prior}-{seed}",
                    )
                    for seed in SEEDS
                ]
                for text_prior in (False, True)
            )
            alone = mean_and_deviation([each["test"]["zero_shot_accuracy"] for each in both])
            scores = f"{alone} | {test_score(without)} | {test_score(both)}"
            print(f"| {name} | {epsilon} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
