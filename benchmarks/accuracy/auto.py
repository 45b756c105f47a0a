"""--algorithm=auto beside the fixed recipes, on ResNet-18's last layer. Runs resume.

DATA is a folder with each set's `.npz` file.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.accuracy.runs import over_seeds, test_score

SETS = {
    "cifar100_full": "--partition=pachinko --num_clients=500",
    "femnist": "--image_size=64",
    "cifar10": "--partition=dirichlet --num_clients=200",
    "eurosat": "--partition=iid --num_clients=100",
    "coco_multilabel": "--partition=iid --num_clients=64",
}
RECIPES = {
    "auto": "--algorithm=auto",
    "auto_20": "--algorithm=auto --clients_per_round=20",
    "closed_form": "--algorithm=closed_form --refinement_steps=0 --adaptation=head",
    "closed_form_start": "--closed_form_start=0.5 --refinement_steps=0 --adaptation=head",
    "defaults": "--adaptation=head",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--epsilons", nargs="+", default=["2", "8"])
    parser.add_argument("--set", action="append", default=[], help="A further NAME=VALUE.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/auto"))
    options = parser.parse_args()
    print("| Data | ε | Recipe | Score | Calibration error |\n| --- | --- | --- | --- | --- |")
    for name in options.sets:
        data = [f"--data_path={options.data / name}.npz", *SETS[name].split()]
        data += ["--rounds_per_eval=0", "--feature_block=4"]
        data += [f"--{setting}" for setting in options.set]
        for epsilon in options.epsilons:
            for recipe in options.recipes:
                flags = [*data, f"--epsilon={epsilon}", *RECIPES[recipe].split()]
                results = over_seeds(options.output_dir, flags)
                error = statistics.mean(each["test"]["calibration_error"] for each in results)
                row = f"| {name} | {epsilon} | {recipe} | {test_score(results)} | {error:.3f} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
