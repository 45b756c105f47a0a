"""`auto` on ResNet-18 with its vote for a layer, and with the last layer. Runs resume.

DATA is a folder with each set's `.npz` file.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy.runs import over_seeds, seeded_runs, test_score
from filmfed.models.saving.trained import stored_layer

SETS = {
    "femnist": "--image_size=32",
    "mnist_writers": "--image_size=32",
    "cifar100": "--partition=pachinko --num_clients=500",
    "cifar100_full": "--partition=pachinko --num_clients=500",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--epsilons", nargs="+", default=["2", "8"])
    parser.add_argument("--output_dir", type=Path, default=Path("runs/layers"))
    options = parser.parse_args()
    print("| Data | ε | Last layer | By vote | Stages and grids |\n| --- | --- | --- | --- | --- |")
    for name in options.sets:
        for epsilon in options.epsilons:
            flags = [f"--data_path={options.data / name}.npz", *SETS[name].split()]
            flags += ["--algorithm=auto", f"--epsilon={epsilon}"]
            last = test_score(over_seeds(options.output_dir, [*flags, "--feature_block=4"]))
            voted = test_score(over_seeds(options.output_dir, flags))
            layers = map(stored_layer, seeded_runs(options.output_dir, "fl-train", flags))
            print(f"| {name} | {epsilon} | {last} | {voted} | {list(layers)} |", flush=True)


if __name__ == "__main__":
    main()
