"""Do features learned from one photograph beat the same network with random weights?

python -m benchmarks.accuracy.pretraining WORK_DIR cifar10.npz eurosat.npz

Every probe has the same settings, fixed in advance. A seed changes the noise, and the random
networks. The learned network is pretrained once. Running it again resumes.
"""

import argparse
import logging
import math
from pathlib import Path
from typing import Any

from benchmarks.accuracy.runs import mean_and_deviation
from filmfed.centralized import PretrainConfig, ProbeConfig, pretrain, probe
from filmfed.console import log
from filmfed.imagesets.readers.arrays import read_arrays

EPSILONS = (3.0, math.inf)
FEATURES = {"feature_block": 3, "feature_grid": 2}


def extractors(work: Path, width: int, epochs: int, seed: int) -> dict[str, dict[str, Any]]:
    """Pretrains the extractors, and returns the settings of `probe` that choose each one."""

    def pretrained(name: str, **settings: Any) -> dict[str, Any]:
        pretrain(
            PretrainConfig(output_dir=str(work / name), width=width, batch_size=64, **settings)
        )
        return {"restore_model_path": str(work / name), **FEATURES}

    return {
        "one photograph": pretrained("learned", epochs=epochs, learning_rate=2e-3),
        "random weights": {
            "model_type": "harm_rn18",
            "random_weights": True,
            "width": width,
            **FEATURES,
        },
        "random weights, the photograph's batch statistics": pretrained(
            f"calibrated-{seed}", epochs=1, num_images=640, learning_rate=0, seed=seed
        ),
        "ScatterNet": {"model_type": "scatternet"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    log.setLevel(logging.ERROR)

    datasets = {path.stem: read_arrays(path) for path in options.data}
    columns = [(name, epsilon) for name in datasets for epsilon in EPSILONS]
    by_seed = [
        extractors(options.work, options.width, options.epochs, seed)
        for seed in range(options.seeds)
    ]
    print("| Features |", *(f"{name}, ε = {epsilon:g} |" for name, epsilon in columns))
    print("| --- " * (len(columns) + 1) + "|")
    for index, extractor in enumerate(by_seed[0]):
        cells = []
        for name, epsilon in columns:
            configs = (
                ProbeConfig(
                    output_dir=str(options.work / f"probe-{index}-{name}-{epsilon:g}-{seed}"),
                    benchmark=True,
                    epsilon=epsilon,
                    private_normalization=True,
                    epochs_per_eval=0,
                    seed=seed,
                    **choices[extractor],
                )
                for seed, choices in enumerate(by_seed)
            )
            scores = [probe(config, datasets[name])["test"]["accuracy"] for config in configs]
            cells.append(f"{mean_and_deviation(scores)} |")
        print(f"| {extractor} |", *cells, flush=True)


if __name__ == "__main__":
    main()
