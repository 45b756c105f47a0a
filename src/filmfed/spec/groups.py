"""Groups of flags that act or are idle together, and so enter a spec as they are."""

import dataclasses

from filmfed.errors import InputError
from filmfed.imagesets.settings import DataSettings
from filmfed.settings import Settings, setting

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
class LangevinSettings(Settings):
    """DP-SGLD"""

    prior_deviation: float = setting(1.0, "Of the Gaussian prior on each weight.", above=0)
    burn_in_epochs: int = setting(20, "The model is the mean of all later iterates.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeedbackSettings(Settings):
    """DP-DFA"""

    activation_clip: float = setting(5.0, "Bound on the norm of a layer's input.", above=0)
    feedback_norm: float = setting(1.0, "Spectral norm of the feedback matrix.", above=0)
    feedback_output: str = setting(
        "softmax", "What errors are measured from.", choices=("softmax", "sigmoid")
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PateSettings(Settings):
    """PATE"""

    public_data_path: str | None = setting(
        None, "Public examples for the student: a path, or a named set. Labels are not read."
    )
    public_split: str = setting(
        "train", "The split of them to use.", choices=("train", "validation", "test")
    )
    num_teachers: int = setting(250, "Each learns from its own private examples.", at_least=1)
    max_queries: int = setting(200, "Public examples to put to the teachers.", at_least=1)
    max_answers: int = setting(100, "Labels to release at most. All are paid for.", at_least=1)
    vote_threshold: float = setting(
        0.4,
        "Share of teachers that must seem to agree for an answer. 0: answer every query.",
        at_least=0,
        at_most=1,
    )
    threshold_noise_ratio: float = setting(
        3.75, "Noise of that check over the noise on each class's votes.", above=0
    )
    teacher_steps: int = setting(
        50, "Full-batch Adam steps of each teacher, and of the student.", at_least=1
    )
    teacher_learning_rate: float = setting(3e-3, "Of those steps.", above=0)
