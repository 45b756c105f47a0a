"""The tables of backbones and adaptations, and their settings. Does not import TensorFlow."""

import dataclasses
import re

from filmfed.devices.settings import DeviceSettings
from filmfed.errors import InputError, suggestion
from filmfed.memory import require_memory
from filmfed.models.adaptation import Adaptation
from filmfed.models.adaptations.all import All
from filmfed.models.adaptations.film import FiLM
from filmfed.models.adaptations.head import Head
from filmfed.models.adaptations.lora import LoRA
from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class BackboneEntry:
    """A row of the table of backbones: where an architecture and its weights are found.

    Attributes:
      architecture: "module:function". The function takes `(layers, images, options)`, with images
        from 0 to 1, and returns features.
      repository: Where its `model.safetensors` is on Hugging Face, if it has pretrained weights.
      image_size: The side of its input, unless the user gives another.
      has_options: Whether it uses --width, --feature_block and --feature_grid.
      has_weights: False for a fixed transform.
      text_encoder: "module:function", if the model also embeds texts. The function takes the
        `BackboneSettings` and the texts, and returns what `text_head` does.
    """

    architecture: str
    repository: str | None = None
    image_size: int = 224
    has_options: bool = True
    has_weights: bool = True
    text_encoder: str | None = None


BACKBONES = {
    "resnet18": BackboneEntry("filmfed.models.backbones.resnet:resnet18", "timm/resnet18.a1_in1k"),
    "resnet50": BackboneEntry(
        "filmfed.models.backbones.bit:bit_r50", "timm/resnetv2_50x1_bit.goog_in21k"
    ),
    "vitb16": BackboneEntry(
        "filmfed.models.backbones.vit:vit_b16",
        "google/vit-base-patch16-224-in21k",
        has_options=False,
    ),
    "vitb16_prelogits": BackboneEntry(
        "filmfed.models.backbones.vit:vit_b16_prelogits",
        "google/vit-base-patch16-224-in21k",
        has_options=False,
    ),
    "vitb16_augreg": BackboneEntry(
        "filmfed.models.backbones.vit:vit_b16_augreg",
        "timm/vit_base_patch16_224.augreg_in21k",
        has_options=False,
    ),
    "resnet50_in1k": BackboneEntry(
        "filmfed.models.backbones.resnet:resnet50", "timm/resnet50.a1_in1k"
    ),
    "dinov2_small": BackboneEntry(
        "filmfed.models.backbones.vit:dinov2_small", "facebook/dinov2-small", has_options=False
    ),
    "siglip_base": BackboneEntry(
        "filmfed.models.backbones.siglip:siglip_base",
        "google/siglip-base-patch16-224",
        has_options=False,
        text_encoder="filmfed.models.backbones.siglip:head_of_texts",
    ),
    "mobilenetv3_small": BackboneEntry(
        "filmfed.models.backbones.mobilenet:mobilenet_v3_small",
        "timm/mobilenetv3_small_100.lamb_in1k",
        has_options=False,
    ),
    "small_rn18": BackboneEntry("filmfed.models.backbones.resnet:small_rn18", image_size=32),
    "harm_rn18": BackboneEntry("filmfed.models.backbones.harmonic:harm_rn18", image_size=32),
    "scat_rn18": BackboneEntry("filmfed.models.backbones.scattering:scat_rn18", image_size=32),
    "scatternet": BackboneEntry(
        "filmfed.models.backbones.scattering:scatternet",
        image_size=32,
        has_options=False,
        has_weights=False,
    ),
    "dct": BackboneEntry(
        "filmfed.models.backbones.harmonic:dct", image_size=32, has_options=False, has_weights=False
    ),
    "pixels": BackboneEntry(
        "filmfed.models.backbones.small_cnn:pixels",
        image_size=32,
        has_options=False,
        has_weights=False,
    ),
}
HUB = "hub"
_WITHOUT_SETTINGS: dict[str, Adaptation] = {"head": Head(), "film": FiLM(), "all": All()}
ADAPTATIONS = ("head", "film", "lora", "all")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def is_repository(model_type: str) -> bool:
    """Returns whether it names a checkpoint on Hugging Face, and not a row of the table."""
    return model_type not in BACKBONES and bool(_REPOSITORY.fullmatch(model_type))


def reads_text(model_type: str) -> bool:
    """Returns whether the model can turn the names of classes into a head."""
    return model_type in BACKBONES and BACKBONES[model_type].text_encoder is not None


def is_built_in(model_type: str) -> bool:
    """Returns whether its architecture is filmfed's own code, not a user's or a SavedModel."""
    entry = BACKBONES.get(model_type)
    return entry.architecture.startswith("filmfed.") if entry else is_repository(model_type)


def register_backbone(name: str, entry: BackboneEntry) -> None:
    """Adds a row to the table, so that `model_type=name` selects it in this process."""
    if name == HUB or BACKBONES.setdefault(name, entry) != entry:
        raise InputError(f"There is already a backbone named {name}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackboneSettings(Settings):
    """Backbone"""

    model_type: str = setting(
        "resnet18",
        f"One of {', '.join(BACKBONES)}, hub (with --restore_model_path), or a Hugging Face "
        "checkpoint such as facebook/dinov2-base.",
    )
    restore_model_path: str | None = setting(
        None,
        "Weights in place of the download: a .safetensors file or its folder, or a `pretrain` run "
        "(which sets the model type). For hub, a TensorFlow Hub handle or a SavedModel folder.",
    )
    random_weights: bool = setting(False, "Start from random weights, drawn from --seed.")
    image_size: int | None = setting(
        None, "Side that images are resized to. Default: the model's.", at_least=8, at_most=1024
    )
    width: int = setting(
        64,
        "Channels of a ResNet's first stage, for new weights.",
        at_least=1,
        least_bytes=lambda width: 4 * 36 * width**2,
    )
    feature_block: int | None = setting(
        None, "The stage of a ResNet whose output is used.", at_least=1, at_most=4, fallback=4
    )
    feature_grid: int = setting(
        1,
        "A ResNet's output is pooled to this side.",
        at_least=1,
        least_bytes=lambda side: 4 * side**2,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [*BACKBONES, HUB]
        if self.model_type not in known and not is_repository(self.model_type):
            raise InputError(
                f"--model_type must be one of {', '.join(known)}, or a Hugging Face checkpoint as "
                f"OWNER/NAME, not {self.model_type!r}."
                + (suggestion(self.model_type, known) or " A folder goes in --restore_model_path.")
            )
        if self.model_type == HUB and not self.restore_model_path:
            raise InputError("--model_type=hub needs --restore_model_path: a handle or a folder.")
        if self.random_weights and self.restore_model_path:
            raise InputError("Give --random_weights or --restore_model_path, not both.")
        if self.random_weights:  # A ResNet's last stage alone, so as not to wait for TensorFlow.
            channels = self.width * 2 ** (
                (self.feature_block or self.fallback("feature_block")) - 1
            )
            require_memory(8 * 31 * channels**2, f"--width={self.width}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptationSettings(Settings):
    """Adaptation"""

    adaptation: str | None = setting(
        None,
        "What is trained: the head alone, also FiLM's scales and offsets, also LoRA's adapters, "
        "or all.",
        choices=ADAPTATIONS,
        fallback="film",
    )
    lora_rank: int = setting(4, "The rank of each LoRA adapter.", at_least=1, at_most=256)
    lora_scale: float = setting(
        3.0, "Multiplies LoRA's adapters, in units of a frozen filter's norm.", above=0, at_most=1e3
    )
    lora_train_a: bool = setting(
        False, "Train LoRA's first factor, A, too. By default it stays as --seed drew it."
    )

    def chosen_adaptation(self) -> Adaptation:
        """Returns the object that these flags describe."""
        if self.adaptation == "lora":
            return LoRA(self.lora_rank, self.lora_train_a, self.lora_scale)
        return _WITHOUT_SETTINGS[self.adaptation or self.fallback("adaptation")]

    @classmethod
    def of(cls, adaptation: Adaptation) -> "AdaptationSettings":
        """Returns the flags that describe a built-in adaptation."""
        if not isinstance(adaptation, LoRA):
            return cls(adaptation=adaptation.name)
        return cls(
            adaptation=adaptation.name,
            lora_rank=adaptation.rank,
            lora_scale=adaptation.scale,
            lora_train_a=adaptation.trains_a,
        )


def as_adaptation(adaptation: Adaptation | str) -> Adaptation:
    """Returns the adaptation itself, or for a name the built-in one with its default settings."""
    if isinstance(adaptation, str):
        return AdaptationSettings(adaptation=adaptation).chosen_adaptation()
    return adaptation


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptSettings(Settings):
    """Class names"""

    prompt: str = setting(
        "a photo of a {}.",
        "The sentence that describes a class to a model that reads text, with {} for its name.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "{}" not in self.prompt:
            raise InputError(
                "--prompt needs {} where the class's name goes, as in --prompt='a photo of a {}.'"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(PromptSettings, AdaptationSettings, DeviceSettings, BackboneSettings):
    """Adaptation"""

    text_prior: bool = setting(
        True, "With a model that reads text, such as siglip_base, start from the classes' names."
    )
    augment: bool = setting(False, "Random crops and flips of training images.")
    cached_views: int = setting(
        4,
        "With --augment under Head: views of each image to cache. 0: a new view each time.",
        at_least=0,
        at_most=100_000,
    )
    physical_batch_size: int | None = setting(
        None,
        "Most examples in one pass. It changes speed and memory only. Default: by model.",
        at_least=1,
        may_change=True,
    )
    mixed_precision: bool = setting(
        False,
        "In compiled steps on a GPU, run the backbone in bfloat16, unless that spoils its "
        "features. Clipping and sums stay float32.",
    )
