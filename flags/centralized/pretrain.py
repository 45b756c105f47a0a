"""`pretrain`."""

from filmfed import centralized
from filmfed.flags.command import Command
from filmfed.runs.naming import folder_of


def main(config: centralized.PretrainConfig) -> None:
    centralized.pretrain(config)
    print(f"Use the extractor with --restore_model_path={folder_of(config, 'pretrain')}")
    print("Pretraining is NOT private: its images must be public.")


COMMAND = Command(centralized.PretrainConfig, main)
