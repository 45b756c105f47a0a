"""`inspect`."""

import dataclasses
import warnings
from pathlib import Path

from filmfed.errors import InputError
from filmfed.flags.command import Command
from filmfed.imagesets.settings import DataSettings
from filmfed.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectConfig(DataSettings):
    """Sheet of samples"""

    sheet_path: str = setting("samples.png", "Where to save the sheet of sample images.")
    image_size: int = setting(
        224,
        "The side, in pixels, to which the sample images are resized.",
        at_least=8,
        at_most=1024,
    )
    augment: bool = setting(False, "Show the images with random crops and flips.")
    seed: int = setting(0, "The seed that chooses the sample images.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sheet_path.lower().endswith(".png"):
            raise InputError(f"--sheet_path must name a .png file, not {self.sheet_path!r}.")


def main(config: InspectConfig) -> None:
    """Describes the data, and saves a sheet of samples if it holds images."""
    from filmfed.imagesets import Images, describe, load_dataset
    from filmfed.imagesets.inspection import save_sheet

    dataset = load_dataset(config)
    print(describe(dataset))
    if isinstance(dataset.train.source, Images):
        path = Path(config.sheet_path).expanduser()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # Of letters that the font lacks.
            save_sheet(dataset, path, config.image_size, augment=config.augment, seed=config.seed)
        print(f"Sample images, as a model gets them, are in {path}.")


COMMAND = Command(InspectConfig, main)
