"""The settings of `pretrain`."""

import dataclasses

from filmfed.devices.settings import DeviceSettings
from filmfed.errors import InputError
from filmfed.imagesets.settings import DataSettings
from filmfed.models.catalog import HUB
from filmfed.settings import Settings, setting
from filmfed.spec.configs.shared import RunSettings

BUILT_IN_PHOTOS = ("china", "flower")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublicImageSettings(DataSettings):
    """Public images"""

    single_image: str | None = setting(
        None,
        f"Learn from crops of one photograph: a file, or {' or '.join(BUILT_IN_PHOTOS)}, which "
        f"scikit-learn ships. Default, if no data is given: {BUILT_IN_PHOTOS[0]}.",
    )
    num_images: int | None = setting(
        None,
        "Crops to make, or images to draw from the data. Default: 50,000 crops, or all images.",
        at_least=2,
        least_bytes=lambda images: 8 * images,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.single_image and (self.data_path or self.dataset_name):
            raise InputError("Give --single_image or a data set, not both.")

    @property
    def photo(self) -> str | None:
        """The one image to learn from, or None if there is a data set."""
        has_data = self.data_path or self.dataset_name
        return None if has_data else self.single_image or BUILT_IN_PHOTOS[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """Network"""

    model_type: str = setting(
        "harm_rn18",
        "For small images: harm_rn18, scat_rn18 or small_rn18. For large ones: resnet18, or "
        "resnet50_in1k (the plain ResNet-50).",
    )
    restore_model_path: str | None = setting(
        None,
        "Continue from a `pretrain` run (which sets the model type and width), or from a "
        ".safetensors file. Default: random weights.",
    )
    image_size: int | None = setting(
        None, "Side of a view. Default: the model's.", at_least=8, at_most=1024
    )
    width: int = setting(64, "Channels of the first stage.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model_type == HUB:
            raise InputError("--model_type=hub is a frozen extractor, and cannot be pretrained.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Settings):
    """Pretraining"""

    objective: str = setting(
        "simclr",
        "Match two views of each image, or predict its label.",
        choices=("simclr", "supervised"),
    )
    epochs: int = setting(200, "Passes over the images.", at_least=1)
    batch_size: int = setting(128, "Images in an update. SimCLR sees each twice.", at_least=2)
    learning_rate: float = setting(
        3e-4,
        "Adam's first rate, which decays as a cosine. 0 learns only the batch statistics.",
        at_least=0,
    )
    weight_decay: float = setting(1e-5, "Coefficient of the L2 penalty.", at_least=0)
    temperature: float = setting(0.5, "Of the contrastive loss.", above=0)
    projection_layers: int = setting(
        3,
        "Depth of the projection head: 2 in SimCLR, 3 in SimCLRv2.",
        at_least=1,
        least_bytes=lambda layers: 1024 * layers,
    )
    projection_width: int = setting(
        128, "Outputs of the projection head.", at_least=2, least_bytes=lambda width: 256 * width
    )
    label_smoothing: float = setting(0.1, "For --objective=supervised.", at_least=0, below=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainConfig(
    DeviceSettings, ObjectiveSettings, NetworkSettings, PublicImageSettings, RunSettings
):
    """Pretraining"""
