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
        "The network to pretrain. harm_rn18, scat_rn18 and small_rn18 suit small images. "
        "resnet18 and resnet50_in1k (the plain ResNet-50) suit large ones.",
    )
    restore_model_path: str | None = setting(
        None,
        "Continue from a `pretrain` run (which sets the model type and width), or from a "
        ".safetensors file. Default: random weights.",
    )
    image_size: int | None = setting(
        None,
        "The side of each view, in pixels. By default it is the model's own.",
        at_least=8,
        at_most=1024,
    )
    width: int = setting(64, "The number of channels in the network's first stage.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model_type == HUB:
            raise InputError("--model_type=hub is a frozen extractor, and cannot be pretrained.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainConfig(
    DeviceSettings, ObjectiveSettings, NetworkSettings, PublicImageSettings, RunSettings
):
    """Pretraining

    These are the settings of `centralized.pretrain`.
    """
