"""ViT-B Head on CIFAR-10 at ε = 1 and δ = 1/|D|, beside the few-shot paper's Table 5."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from filmfed import centralized

PAPER = {10: 30.3, 25: 56.6, 100: 90.6}
METHODS: dict[str, dict[str, Any]] = {
    "protocol": {"accountant": "rdp", "tune_trials": 20, "uncharged_tuning": True},
    "defaults": {"accountant": "rdp"},
    "auto": {"method": "auto"},
    "prototypes": {"method": "prototypes"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path", help="CIFAR-10, as .npz")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/few_shot_table"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Method | " + " | ".join(f"S = {shots}" for shots in PAPER) + " |")
    print("| --- " * (1 + len(PAPER)) + "|")
    print("| paper | " + " | ".join(map(str, PAPER.values())) + " |")
    for name in options.methods:
        config = centralized.SweepConfig(
            data_path=options.data_path,
            benchmark=True,
            model_type="vitb16",
            adaptation="head",
            epsilon=1,
            inverse_size_delta=True,
            grid=("examples_per_class=" + ",".join(map(str, PAPER)),),
            seeds=options.seeds,
            output_dir=str(options.output_dir / name),
            **METHODS[name],
        )
        accuracies: dict[int, list[float]] = {shots: [] for shots in PAPER}
        for run in centralized.sweep(config)["runs"]:
            if "error" in run:
                raise SystemExit(run["error"])
            accuracies[run["settings"]["examples_per_class"]].append(100 * run["test"]["accuracy"])
        cells = (
            f"{statistics.mean(seeds):.1f} ({min(seeds):.1f} to {max(seeds):.1f})"
            for seeds in accuracies.values()
        )
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
