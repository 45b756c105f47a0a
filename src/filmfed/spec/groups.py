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
        "The number of crops to make, or of images to draw from the data. Default: 50,000 crops, "
        "or all the images.",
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
        "What the network learns: to match two views of each image, or to predict its label.",
        choices=("simclr", "supervised"),
    )
    epochs: int = setting(200, "The number of passes over the images.", at_least=1)
    batch_size: int = setting(
        128, "The number of images in each update. SimCLR takes two views of each.", at_least=2
    )
    learning_rate: float = setting(
        3e-4,
        "Adam's initial learning rate, which follows a cosine decay. At 0, only the batch "
        "statistics are learned.",
        at_least=0,
    )
    weight_decay: float = setting(
        1e-5, "The coefficient of the L2 penalty on the weights.", at_least=0
    )
    temperature: float = setting(0.5, "The temperature of the contrastive loss.", above=0)
    projection_layers: int = setting(
        3,
        "The depth of the projection head. SimCLR has 2 layers, and SimCLRv2 has 3.",
        at_least=1,
        least_bytes=lambda layers: 1024 * layers,
    )
    projection_width: int = setting(
        128,
        "The number of outputs of the projection head.",
        at_least=2,
        least_bytes=lambda width: 256 * width,
    )
    label_smoothing: float = setting(
        0.1, "The label smoothing of --objective=supervised.", at_least=0, below=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LangevinSettings(Settings):
    """DP-SGLD"""

    prior_deviation: float = setting(
        1.0, "The standard deviation of the Gaussian prior on each weight.", above=0
    )
    burn_in_epochs: int = setting(
        20,
        "The number of epochs to discard. The model is the mean of all later iterates.",
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeedbackSettings(Settings):
    """DP-DFA"""

    activation_clip: float = setting(5.0, "The clip norm of each layer's input.", above=0)
    feedback_norm: float = setting(1.0, "The spectral norm of the random feedback matrix.", above=0)
    feedback_output: str = setting(
        "softmax",
        "The output function from which the error is computed.",
        choices=("softmax", "sigmoid"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PateSettings(Settings):
    """PATE"""

    public_data_path: str | None = setting(
        None,
        "The public examples on which the student learns, as a path or the name of a set. Their "
        "labels are not read.",
    )
    public_split: str = setting(
        "train", "The split of the public data to use.", choices=("train", "validation", "test")
    )
    num_teachers: int = setting(
        250,
        "The number of teachers. Each learns from its own part of the private examples.",
        at_least=1,
    )
    max_queries: int = setting(
        200, "The most public examples on which the teachers vote.", at_least=1
    )
    max_answers: int = setting(
        100,
        "The most labels to release. ε counts all of them, even if fewer are released.",
        at_least=1,
    )
    vote_threshold: float = setting(
        0.4,
        "A query is answered if this share of the teachers agree, by a noised count. 0 answers "
        "every query.",
        at_least=0,
        at_most=1,
    )
    threshold_noise_ratio: float = setting(
        3.75,
        "The noise on the check of --vote_threshold, divided by the noise on each class's votes.",
        above=0,
    )
    teacher_steps: int = setting(
        50,
        "The number of full-batch Adam steps that each teacher, and the student, takes.",
        at_least=1,
    )
    teacher_learning_rate: float = setting(
        3e-3, "The learning rate of the teachers and the student.", above=0
    )
