"""FedAdam's two learning rates under each adaptation, scored on held-out users. Runs resume.

DATA is a folder with each set's `.npz` file. No test split is read to choose anything.
"""

import argparse
import itertools
import json
from pathlib import Path

from benchmarks.accuracy.runs import finished_run

_SHARED = "--image_size=32 --total_rounds=20 --max_elements_per_client=64 --rounds_per_eval=0"
SETS = {
    "femnist": "--validation_clients=20",
    "cifar10": "--partition=iid --num_clients=125 --validation_clients=25",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--adaptations", nargs="+", default=["head", "film", "lora", "all"])
    parser.add_argument("--epsilons", nargs="+", default=["inf", "8"])
    parser.add_argument(
        "--rates", nargs="+", default=["default"], help="Pairs such as 0.1,0.05: client, server."
    )
    parser.add_argument("--output_dir", type=Path, default=Path("runs/defaults"))
    options = parser.parse_args()
    print("| Data | Adaptation | ε | Rates | Validation accuracy |\n" + "| --- " * 5 + "|")
    axes = options.sets, options.adaptations, options.epsilons, options.rates
    for name, adaptation, epsilon, rates in itertools.product(*axes):
        flags = [f"--data_path={options.data / name}.npz", *SETS[name].split(), *_SHARED.split()]
        flags += [f"--adaptation={adaptation}", f"--epsilon={epsilon}"]
        if rates != "default":
            client, server = rates.split(",")
            flags += [f"--client_learning_rate={client}", f"--server_learning_rate={server}"]
        folder = finished_run(options.output_dir, "fl-train", flags)
        accuracy = json.loads((folder / "result.json").read_text("utf-8"))["validation"]["accuracy"]
        print(f"| {name} | {adaptation} | {epsilon} | {rates} | {accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    main()
