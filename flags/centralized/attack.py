"""`attack`."""

from filmfed import centralized
from filmfed.flags.command import Command
from filmfed.flags.results import privacy_lines


def main(config: centralized.AttackConfig) -> None:
    """Runs the attack, and prints the strength of each of its forms."""
    result = centralized.attack(config)
    for name, scores in result["attack"].items():
        rates = ", ".join(
            f"TPR at {float(fpr):.1%} FPR " + ("unsupported" if tpr is None else f"{tpr:.4f}")
            for fpr, tpr in scores["tpr_at_fpr"].items()
        )
        print(f"{name}: AUC {scores['auc']:.4f}, advantage {scores['advantage']:.4f}, {rates}")
    members, others = (result[split]["accuracy"] for split in ("train", "validation"))
    print(f"Accuracy is {members:.1%} on members, and {others:.1%} on non-members.")
    print(*privacy_lines(result["privacy"]), sep="\n")


COMMAND = Command(centralized.AttackConfig, main)
