"""Accuracy against ε for every mechanism, on all of CIFAR-100 dealt to 25,000 users.

The server's rate is chosen for each cell on 1,000 held-out users, with the first seed. Runs resume,
so a second call only prints the table and draws the plot.
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from filmfed import fl
from filmfed.privacy.mechanisms.settings import MECHANISMS

SEEDS, EPSILONS = (0, 1, 2), (8.0, 2.0)
ROUNDS = 1000
_RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_SHARED: dict[str, Any] = {
    "benchmark": True,
    "paper_delta": True,
    "adaptation": "head",
    "partition": "iid",
    "num_clients": 25_000,
    "validation_clients": 1000,
    "algorithm": "fedavgm",
    "total_rounds": ROUNDS,
    "clients_per_round": 100,
    "client_learning_rate": 0.1,
    "target_unclipped_quantile": 0,
    "rounds_per_eval": 0,
}


def run(options: argparse.Namespace, **settings: Any) -> dict[str, Any]:
    """Returns the result of the run with these settings, and trains it if need be."""
    folder = options.output_dir / ",".join(f"{name}={settings[name]}" for name in sorted(settings))
    if (folder / "result.json").exists():
        return dict(json.loads((folder / "result.json").read_text("utf-8")))
    data = {"data_path": options.data, "output_dir": folder}
    return fl.train(fl.FederatedConfig(**_SHARED | data | settings))


def tuned_rate(options: argparse.Namespace, first: float, **settings: Any) -> float:
    """Climbs along the rates from `first`, until both neighbours do worse on held-out users."""

    def score(index: int) -> float:
        result = run(options, seed=0, server_learning_rate=_RATES[index], **settings)
        return float(result["validation"]["accuracy"])

    at = _RATES.index(first)
    while True:
        best = max((i for i in (at, at - 1, at + 1) if 0 <= i < len(_RATES)), key=score)
        if best == at:
            return _RATES[at]
        at = best


def cell(options: argparse.Namespace, **settings: Any) -> dict[str, Any]:
    """Prints and returns the accuracy, error and traffic of these settings, over the seeds."""
    results = [run(options, seed=seed, **settings) for seed in SEEDS]
    accuracies = [100 * result["test"]["accuracy"] for result in results]
    found = settings | {
        "accuracy": statistics.mean(accuracies),
        "deviation": statistics.stdev(accuracies),
        "prefix_sum_error": results[0]["privacy"]["prefix_sum_error"],
        "bytes_up_per_client": results[0]["communication"]["bytes_up_per_client"],
    }
    print(json.dumps(found), flush=True)
    return found


def plot(cells: list[dict[str, Any]], path: Path) -> None:
    """Draws each mechanism's accuracy against ε."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(each["mechanism"] for each in cells):
        own = [each for each in cells if each["mechanism"] == name]
        columns = ([each[key] for each in own] for key in ("epsilon", "accuracy", "deviation"))
        axes.errorbar(*columns, marker="o", capsize=3, label=name)
    axes.set(xlabel="ε", ylabel="Test accuracy, %", xticks=EPSILONS, ylim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="All of CIFAR-100, as .npz")
    parser.add_argument("mechanisms", nargs="*", default=list(MECHANISMS))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/mechanisms"))
    options = parser.parse_args()
    cells = []
    for name in options.mechanisms:
        rate = 0.01 if name == "local" else 0.3  # Where the climb begins.
        for epsilon in EPSILONS:
            rate = tuned_rate(options, rate, mechanism=name, epsilon=epsilon)
            cells.append(cell(options, mechanism=name, epsilon=epsilon, server_learning_rate=rate))
            if name == "distributed":  # A trusted server that adds just as much noise.
                noise = round(cells[-1]["prefix_sum_error"] / math.sqrt((ROUNDS + 1) / 2), 4)
                cell(options, noise_multiplier=noise, server_learning_rate=rate)
    plot(cells, options.output_dir / "mechanisms.png")


if __name__ == "__main__":
    main()
