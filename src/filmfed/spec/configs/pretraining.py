"""The settings of `pretrain`."""

import dataclasses

from filmfed.devices.settings import DeviceSettings
from filmfed.errors import InputError
from filmfed.models.catalog import HUB
from filmfed.settings import Settings, setting
from filmfed.spec.configs.shared import RunSettings
from filmfed.spec.groups import ObjectiveSettings, PublicImageSettings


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
class PretrainConfig(
    DeviceSettings, ObjectiveSettings, NetworkSettings, PublicImageSettings, RunSettings
):
    """Pretraining"""
