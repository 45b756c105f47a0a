"""LiRA on ResNet-18 heads by shots and ε, beside the few-shot paper's Table 14 (R-50 Head)."""

import argparse
import math
from pathlib import Path

from filmfed import centralized
from filmfed.imagesets import DataSettings, load_dataset

SHOTS = (10, 25, 50)
# By ε, then by shots: AUC, and TPR in percent at 0.1% FPR.
PAPER = {
    1.0: ((0.564, 0.20), (0.550, 0.17), (0.541, 0.16)),
    2.0: ((0.610, 0.36), (0.593, 0.27), (0.579, 0.25)),
    4.0: ((0.678, 0.65), (0.637, 0.33), (0.629, 0.42)),
    8.0: ((0.748, 1.01), (0.717, 1.20), (0.688, 1.00)),
    math.inf: ((0.992, 82.22), (0.959, 53.92), (0.913, 41.00)),
}


def tpr_bound(fpr: float, epsilon: float, delta: float) -> float:
    """Returns the highest true-positive rate that (ε, δ)-DP allows at this false-positive rate."""
    return min(1.0, math.exp(epsilon) * fpr + delta, 1 - math.exp(-epsilon) * (1 - delta - fpr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path", help="CIFAR-100, as .npz")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/lira_table"))
    parser.add_argument("--shadow_models", type=int, default=256)
    parser.add_argument("--shots", type=int, nargs="+", choices=SHOTS, default=SHOTS)
    parser.add_argument("--epsilons", type=float, nargs="+", choices=PAPER, default=PAPER)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--learning_rate", type=float)
    options = parser.parse_args()
    dataset = load_dataset(DataSettings(data_path=options.data_path))
    print("| ε | S | AUC | paper | TPR % at 0.1% FPR | paper | at 1% | at 10% | under the bound |")
    print("| --- " * 9 + "|")
    for epsilon in options.epsilons:
        for shots in options.shots:
            auc, tpr = PAPER[epsilon][SHOTS.index(shots)]
            config = centralized.AttackConfig(
                data_path=options.data_path,
                benchmark=True,
                examples_per_class=shots,
                batch_size=shots * dataset.num_classes,
                epsilon=epsilon,
                inverse_size_delta=True,
                accountant="rdp",
                shadow_models=options.shadow_models,
                epochs=options.epochs,
                learning_rate=options.learning_rate,
                output_dir=str(options.output_dir / f"epsilon={epsilon:g},shots={shots}"),
            )
            result = centralized.attack(config, dataset)
            online, privacy = result["attack"]["online"], result["privacy"]
            rates = ["" if r is None else f"{100 * r:.2f}" for r in online["tpr_at_fpr"].values()]
            under = ""
            if privacy:
                points = zip(online["roc"]["fpr"], online["roc"]["tpr"], strict=True)
                holds = all(y <= tpr_bound(x, epsilon, privacy["delta"]) for x, y in points)
                under = "yes" if holds else "NO"
            print(
                f"| {epsilon:g} | {shots} | {online['auc']:.3f} | {auc:.3f} | {rates[0]} "
                f"| {tpr:.2f} | {rates[1]} | {rates[2]} | {under} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
