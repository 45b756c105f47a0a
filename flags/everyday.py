"""What each command's help opens with: an example, and the few flags that most runs need."""

from typing import NamedTuple


class Everyday(NamedTuple):
    """The flags of a command's example, and the names of its everyday flags, split by spaces."""

    example: str
    flags: str


_FEDERATED = "data_path epsilon total_rounds clients_per_round model_type adaptation"
_CENTRALIZED = "data_path epsilon examples_per_class epochs model_type adaptation"

EVERYDAY = {
    "fl-train": Everyday(
        "--data_path=photos --algorithm=auto --epsilon=8 --output_dir=runs/photos",
        f"{_FEDERATED} algorithm partition num_clients output_dir dry_run",
    ),
    "fl-sweep": Everyday(
        "--data_path=photos --validation_clients=20 --grid=epsilon=2,8 --grid=adaptation=head,film",
        "grid tune_grid seeds data_path validation_clients epsilon output_dir dry_run",
    ),
    "fl-audit": Everyday(
        "--data_path=photos --epsilon=8 --canaries=1000",
        f"canaries guesses {_FEDERATED} output_dir",
    ),
    "fl-cost": Everyday(
        "--model_type=resnet18 --adaptation=film --num_classes=17",
        "model_type adaptation num_classes algorithm examples_per_second json",
    ),
    "train": Everyday(
        "--data_path=photos --method=auto --epsilon=2 --output_dir=runs/photos",
        f"{_CENTRALIZED} method output_dir",
    ),
    "sweep": Everyday(
        "--data_path=photos --grid=epsilon=1,8 --grid=examples_per_class=5,25",
        f"grid seeds {_CENTRALIZED} workers output_dir",
    ),
    "attack": Everyday(
        "--data_path=photos --examples_per_class=10 --epsilon=8 --shadow_models=64",
        f"shadow_models {_CENTRALIZED} output_dir",
    ),
    "pretrain": Everyday(
        "--single_image=china --epochs=20 --output_dir=runs/features",
        "single_image data_path model_type objective epochs output_dir",
    ),
    "probe": Everyday(
        "--data_path=photos --restore_model_path=runs/features --epsilon=3",
        "data_path restore_model_path epsilon method epochs output_dir",
    ),
    "inspect": Everyday("--data_path=photos", "data_path dataset_name sheet_path"),
    "budget": Everyday(
        "--population=40000 --clients_per_round=200 --total_rounds=1000 --epsilon=2",
        "population clients_per_round total_rounds epsilon mechanism noise_on_mean json",
    ),
    "report": Everyday("runs", "runs output_dir"),
    "predict": Everyday("--run_dir=runs/photos --data_path=new_photos", "run_dir data_path"),
    "export": Everyday("--run_dir=runs/photos --export_path=model.keras", "run_dir export_path"),
    "cache": Everyday("--clear", "clear"),
    "doctor": Everyday("", ""),
}
