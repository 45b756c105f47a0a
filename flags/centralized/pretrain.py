"""`pretrain`."""

from filmfed import centralized
from filmfed.flags.command import Command


def main(config: centralized.PretrainConfig) -> None:
    """Pretrains a backbone, and prints the flag by which other commands use it."""
    result = centralized.pretrain(config)
    print(f"Use the extractor with --restore_model_path={result.folder}")
    print("Pretraining is NOT private: its images must be public.")


COMMAND = Command(centralized.PretrainConfig, main)
