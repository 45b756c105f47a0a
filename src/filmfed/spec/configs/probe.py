"""The settings of `probe`."""

import dataclasses
import math

from filmfed.errors import InputError
from filmfed.privacy.settings import AccountSettings
from filmfed.settings import Settings, setting
from filmfed.spec.configs.centralized import CentralConfig, EngineSettings
from filmfed.spec.groups import FeedbackSettings, LangevinSettings, PateSettings

METHOD_NAMES = ("dp_sgd", "dp_sgld", "dp_dfa", "pate", "prototypes")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadSettings(Settings):
    """Head"""

    head: str | None = setting(
        None,
        "The classifier: one layer, two layers, or a small CNN on the features of scatternet, "
        "dct or pixels. Default: linear, or mlp for dp_dfa.",
        choices=("linear", "mlp", "cnn"),
    )
    hidden_units: int = setting(
        128,
        "The width of the hidden layer in mlp, and in cnn on pixels.",
        at_least=1,
        least_bytes=lambda units: 256 * units,
    )
    normalization: str | None = setting(
        None,
        "How each example's features are normalized, which costs no ε. Default: group, or l2 "
        "with --centring_share.",
        choices=("none", "l2", "group"),
    )
    norm_groups: int | None = setting(
        None,
        "The number of groups in group normalization. Default: 27 for scatternet and dct, 3 for "
        "pixels, and 1 for vectors.",
        at_least=1,
    )
    private_normalization: bool = setting(
        False, "Also standardize each channel by a noised mean and variance, which count towards ε."
    )
    statistics_noise: float = setting(
        8.0, "The noise multiplier of the two statistics of --private_normalization.", above=0
    )
    mean_clip: float | None = setting(
        None,
        "For --private_normalization, the clip norm of an example's channel means. Default: 1, "
        "or after group normalization the square root of the number of channels.",
        above=0,
    )
    square_clip: float | None = setting(
        None,
        "For --private_normalization, the clip norm of an example's channel means of squares. "
        "Default: 1.5 times --mean_clip.",
        above=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeConfig(
    PateSettings,
    FeedbackSettings,
    LangevinSettings,
    HeadSettings,
    EngineSettings,
    AccountSettings,
    CentralConfig,
):
    """Training

    These are the settings of `centralized.probe`.
    """

    method: str = setting(
        "dp_sgd", "The private method that trains the head.", choices=METHOD_NAMES
    )
    adaptation: str = setting(
        "head", "A probe trains only the head, and the extractor stays frozen.", choices=("head",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_of_norm_one = self.normalization in (None, "l2")
        if self.centring_share and (self.private_normalization or not is_of_norm_one):
            raise InputError(
                "--centring_share goes with --normalization=l2, and without "
                "--private_normalization."
            )
        if complaint := self._method_mistake():
            raise InputError(f"--method={self.method} {complaint}")

    def _method_mistake(self) -> str | None:
        match self.method:
            case "dp_dfa" if self.head not in (None, "mlp"):
                return "trains two layers: use --head=mlp."
            case "prototypes" if self.head not in (None, "linear"):
                return "fits one layer: use --head=linear."
            case "pate" if not self.public_data_path:
                return "needs --public_data_path, for its student."
            case "dp_sgld" if self.epsilon == math.inf or self.noise_multiplier == 0:
                return "samples by its privacy noise, so it needs a finite --epsilon."
            case "dp_sgld" if self.learning_rate == 0:
                return "needs a --learning_rate above 0."
            case "dp_sgld" if self.learning_rate and self.l2_norm_clip:
                return "takes --learning_rate or --l2_norm_clip: the budget sets the other."
        return None
