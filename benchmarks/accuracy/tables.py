"""Reruns a paper's CIFAR-100 rows at full size, and prints them beside its own. Runs resume."""

import argparse
import math
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.auto import SETS
from benchmarks.accuracy.runs import mean_and_deviation, over_seeds, seeded_runs, test_score
from filmfed.privacy.guarantee import rounded_up
from filmfed.reports.published import papers

# The preset of each row, and the ε at which the few-shot paper has its figure.
TABLE_17 = {
    "cifar100": math.inf,
    "cifar100_paper_noise": 8,
    "cifar100_true_epsilon": 8,
}
FEDERATION = [*SETS["cifar100_full"].split(), "--rounds_per_eval=0"]
TABLE_6 = "ssl_table6_cifar100"


def table_17(data: list[str], root: Path, augment: bool) -> None:
    """Prints the rows of the few-shot paper's federated ResNet-18 head."""
    heads = papers.few_shot().query("model_type == 'resnet18' and adaptation == 'head'")
    figures = heads.query("table == 17 and dataset == 'cifar100'").set_index("level").value
    for preset, level in TABLE_17.items():
        flags = [f"--preset={preset},resnet18,head", f"--augment={augment}", *FEDERATION]
        results = over_seeds(root, [*flags, *data])
        privacy = results[0]["privacy"]
        epsilon = rounded_up(privacy["epsilon"]) if privacy else "∞"
        print_row(preset, epsilon, test_score(results), figures[level])
    print("\nOur users are dealt as TensorFlow Federated's were, but are not the same ones.")
    print("ResNet-18's weights come from another ImageNet training.")
    print("Our client rates lie above the paper's grid.")
    if not augment:
        print("The paper augments its images, which --augment does here too.")


def table_6(data: list[str], root: Path) -> None:
    """Prints ScatterNet's rows. The paper scores each epoch, so both budgets are on one curve."""
    scatternets = papers.self_supervised().query("model_type == 'scatternet'")
    figures = scatternets.query("table == 6 and dataset == 'cifar100'").set_index("level").value
    folders = seeded_runs(root, "probe", [f"--preset={TABLE_6}", *data])
    curves = [pd.read_csv(run / "metrics.csv").dropna(subset="test_accuracy") for run in folders]
    epsilons = curves[0].epsilon  # Seeds do not change them.
    for level, theirs in figures.items():
        last_within, first_past = epsilons[epsilons <= level][-1:], epsilons[epsilons > level][:1]
        for row, epsilon in [*last_within.items(), *first_past.items()]:
            ours = mean_and_deviation([curve.test_accuracy[row] for curve in curves])
            print_row(TABLE_6, rounded_up(epsilon), ours, theirs)
    print("\nThe paper's figures are at ε = 1 and 2. No epoch ends at 1, so two rows bracket it.")
    print("The paper does not give its epochs or its learning rate, and averages five runs.")


def print_row(preset: str, epsilon: str, ours: str, theirs: float) -> None:
    """Prints our figure beside the paper's."""
    print(f"| {preset} | {epsilon} | {ours} | {100 * theirs:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table",
        type=int,
        choices=(17, 6),
        help="17: the few-shot paper's ResNet-18 head. 6: the self-supervised paper's ScatterNet.",
    )
    parser.add_argument("data_path", help="All of CIFAR-100, as .npz")
    parser.add_argument("--augment", action="store_true", help="For 17: four views an image.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/tables"))
    options = parser.parse_args()
    print("| Preset | True ε | Ours | The paper's |\n| --- | --- | --- | --- |")
    data = ["--dataset_name=", f"--data_path={options.data_path}"]
    if options.table == 17:
        table_17(data, options.output_dir, options.augment)
    else:
        table_6(data, options.output_dir)


if __name__ == "__main__":
    main()
