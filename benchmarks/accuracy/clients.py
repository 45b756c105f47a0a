"""Adaptations, client rules, codecs and personalization, on Federated EMNIST's real writers.

Both of the clients' learning rates were chosen for Head without privacy, on 30 held-out writers.
Runs resume.
"""

import argparse
import itertools
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from filmfed import fl

SEEDS = (0, 1, 2)
_SHARED: dict[str, Any] = {
    "benchmark": True,
    "paper_delta": True,
    "image_size": 32,
    "feature_block": 3,
    "total_rounds": 40,
    "clients_per_round": 20,
    "max_elements_per_client": 32,
    "client_batch_size": 8,
    "client_learning_rate": 0.01,
    "server_learning_rate": 0.05,
    "personalize_epochs": 2,
    "personalize_learning_rate": 3e-4,
    "rounds_per_eval": 0,
}
_FOR_CODECS = {"adaptation": "head", "total_rounds": 200, "personalize_epochs": 0}
_CODECS: list[dict[str, Any]] = [
    {"compression": "none"},
    {"compression": "quantize", "bits": 3},
    {"compression": "top_k", "kept_fraction": 0.08},
    {"compression": "project", "kept_fraction": 0.12},
]


def figures(result: dict[str, Any]) -> dict[str, float]:
    """Returns the test scores of a result that the table shows."""
    test = result["test"]
    found = {"accuracy": test["accuracy"], "p10": test["per_client"]["p10"]}
    if tuned := test.get("personalized"):
        found |= {"p10_before": tuned["before"]["p10"], "p10_after": tuned["p10"]}
        found |= {"mean_before": tuned["before"]["mean"], "mean_after": tuned["mean"]}
    return found


def cell(options: argparse.Namespace, **settings: Any) -> None:
    """Prints the mean and the standard deviation over seeds of each figure, in percent."""
    name, results = ",".join(f"{flag}={value}" for flag, value in settings.items()), []
    for seed in SEEDS:
        folder = options.output_dir / f"{name},seed={seed}"
        if not (folder / "result.json").exists():
            own = {"data_path": options.data, "seed": seed, "output_dir": folder}
            fl.train(fl.FederatedConfig(**_SHARED | own | settings))
        results.append(json.loads((folder / "result.json").read_text("utf-8")))
    scores = [figures(result) for result in results]
    columns = {key: [100 * each[key] for each in scores] for key in scores[0]}
    found = {key: [round(np.mean(x), 1), round(np.std(x, ddof=1), 1)] for key, x in columns.items()}
    sent = results[0]["communication"]["bytes_up_per_client"]
    print(json.dumps({"run": name, **found, "bytes_up_per_client": sent}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Federated EMNIST with its writers, as .npz")
    parser.add_argument("parts", nargs="*", default=["codecs", "head", "film", "lora"])
    parser.add_argument("--output_dir", type=Path, default=Path("runs/clients"))
    options = parser.parse_args()
    for part, epsilon in itertools.product(options.parts, (math.inf, 8.0)):
        if part == "codecs":
            for codec in _CODECS:
                cell(options, epsilon=epsilon, **_FOR_CODECS, **codec)
        else:
            for rule in ("sgd", "scaffold"):
                cell(options, adaptation=part, client_rule=rule, epsilon=epsilon)


if __name__ == "__main__":
    main()
