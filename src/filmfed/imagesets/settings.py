"""The settings that choose data and split it into clients."""

import csv
import dataclasses
from typing import Any

from filmfed.errors import InputError
from filmfed.imagesets import user_readers
from filmfed.settings import Settings, setting

PARTITIONS = ("natural", "iid", "dirichlet", "pachinko")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """Data

    These settings say where the data is, and how to read it. Every training config has them.
    """

    data_path: str | None = setting(
        None,
        "Your data: a folder of classes or of clients, a table of labels or a folder that holds "
        "one, a .npz file, Parquet files, LEAF's JSON, or FLAIR. With --dataset_name, it says "
        "where that set is stored.",
        may_change=True,
    )
    dataset_name: str | None = setting(
        None,
        "A public set: digits, flair, fed_cifar100, emnist, emnist_digits, cifar10, cifar100, "
        "svhn, eurosat, crop_diseases, imagenet, isic2018, mini_imagenet, vtab_<task>, or "
        "OWNER/SET on Hugging Face.",
    )
    benchmark: bool = setting(
        False,
        "Declare that your file holds a public benchmark. It is then treated like a named set: "
        "no total ε is kept, the ε of drawn records is stated as papers state it, and reports "
        "show losses and exact scores.",
    )
    use_fine_grained_labels: bool = setting(
        False, "Use FLAIR's 1,628 fine labels instead of its 17 coarse ones."
    )
    binary_label: str | None = setting(None, "Learn only whether an image has this label.")
    download: bool = setting(False, "Download the named set if it is not on disk.", may_change=True)
    # A resumed run may spell the next two out. It checks that the data still reads as it did.
    pixel_max: float | None = setting(
        None,
        "The value of white in arrays that are not uint8, and in 16-bit image files. Default: 1, "
        "255 or 65535, if every image of an array points to the same one.",
        at_least=1e-6,
        may_change=True,
    )
    task: str | None = setting(
        None,
        "Whether each image has exactly one label, or any number of them. By default this is "
        "read from the labels.",
        choices=("single_label", "multi_label"),
        may_change=True,
    )
    classes: str | None = setting(
        None,
        "The names of the classes, in order, as one line of CSV. Other labels are dropped. By "
        "default the names are read from the data, and a private run then needs five users or "
        "examples in each class.",
    )
    image_column: str | None = setting(
        None,
        "The column of a table that holds the images or their paths. By default it is found by "
        "its title.",
    )
    label_column: str | None = setting(
        None, "The column of a table that holds the labels. By default it is found by its title."
    )
    client_column: str | None = setting(
        None,
        "The column of a table that says who owns each image. By default it is found by its "
        "title. An empty value means that there is none.",
    )
    split_column: str | None = setting(
        None,
        "The column of a table that gives each image's split. By default it is found by its "
        "title. An empty value means that there is none.",
    )
    label_columns: str | None = setting(
        None,
        "The columns of a table that each stand for one class, as one line of CSV. A cell of 1 "
        "means that the image has the class. A cell of 0 or -1, or an empty one, means that it "
        "does not.",
    )
    split_names: str | None = setting(
        None, "What the values in the column of splits mean, as in 0=train,1=val,2=test."
    )
    # A resumed run may spell these out too.
    label_separator: str | None = setting(
        None,
        "The text between the labels in one cell, such as ' '. An empty value makes each cell "
        "one label. By default it is | or ;, and also a comma if the column's title is plural.",
        may_change=True,
    )
    image_dir: str | None = setting(
        None,
        "The folder that holds a table's images. By default it is the table's own folder.",
        may_change=True,
    )
    layout: str | None = setting(
        None,
        "What each level of folders means, as in split/client/class/image. A * matches any "
        "folder, and any other word keeps only the folders of that name. If the layout has "
        "class, no table is read.",
        may_change=True,
    )
    encoding: str | None = setting(
        None,
        "The text encoding, such as cp1252, of folders' names and of a table that has no "
        "byte-order mark. Default: UTF-8.",
        may_change=True,
    )
    paper_splits: bool = setting(
        False,
        "Split a VTAB task as the few-shot paper's code does: train on the first 1,000 examples, "
        "and test on the whole test split, or on the rest if there is none.",
    )
    lanczos_size: int | None = setting(
        None,
        "First resize images to this side with the Lanczos filter, as the few-shot paper's code "
        "does. Set it to the model's --image_size.",
        at_least=8,
        at_most=1024,
    )

    def __getstate__(self) -> tuple[dict[str, Any], user_readers.Packed]:
        # A worker reads the data from these settings, so the user's own readers go with them.
        return vars(self), user_readers.pack()

    def __setstate__(self, state: tuple[dict[str, Any], user_readers.Packed]) -> None:
        fields, readers = state
        vars(self).update(fields)
        user_readers.unpack(readers)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_column and self.label_columns:
            raise InputError("Give --label_column or --label_columns, not both.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding={self.encoding} is not a known encoding, such as cp1252."
            ) from None

    def listed(self, name: str) -> list[str]:
        """Returns the entries of a setting that is one line of CSV, or none if it is not set."""
        rows = csv.reader((getattr(self, name) or "").splitlines(), skipinitialspace=True)
        try:
            return [entry for row in rows for entry in row]
        except csv.Error as error:
            raise InputError(f"--{name} is not a line of CSV: {error}.") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartitionSettings(Settings):
    """Clients"""

    partition: str = setting(
        "natural",
        "How examples are assigned to clients. natural uses the owners that the data names. The "
        "others make clients up: iid at random, and dirichlet and pachinko with skewed labels.",
        choices=PARTITIONS,
    )
    num_clients: int | None = setting(
        None,
        "The number of clients to make up, including any that are held out. Under "
        "--partition=natural, it is the number of the data's own clients to keep.",
        at_least=1,
    )
    examples_per_client: int | None = setting(
        None,
        "The number of examples in each made-up client. By default the data is shared equally.",
        at_least=1,
    )
    dirichlet_alpha: float = setting(
        0.1,
        "The concentration of the Dirichlet distribution of a client's labels (for pachinko, of "
        "its coarse labels). Lower values give more skewed clients.",
        at_least=1e-6,
        at_most=1e6,
    )
    validation_clients: int = setting(
        0, "The number of clients to hold out of training as the validation split.", at_least=0
    )
    test_fraction: float | None = setting(
        None,
        "Hold out about this share of the clients as the test split. Each client's id decides "
        "whether it is held out, so --seed does not change the split.",
        at_least=0,
        below=1,
        fallback=0.0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_clients is not None and self.validation_clients >= self.num_clients:
            raise InputError(
                f"--validation_clients={self.validation_clients} leaves none of "
                f"--num_clients={self.num_clients} to train."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleSettings(Settings):
    """Data"""

    examples_per_class: int | None = setting(
        None,
        "Train on this many examples of each class, which papers call shots. By default all the "
        "data is used.",
        at_least=1,
    )
    num_examples: int | None = setting(
        None,
        "Train on this many examples, drawn without regard to class, as VTAB-1k does.",
        at_least=1,
    )
    test_fraction: float | None = setting(
        None,
        "Hold out about this share of the examples as the test split. Each example's content "
        "decides whether it is held out, so --seed does not change the split.",
        at_least=0,
        below=1,
        fallback=0.0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.examples_per_class and self.num_examples:
            raise InputError("Give --examples_per_class or --num_examples, not both.")

    @property
    def draws(self) -> bool:
        """Whether only some of the training examples are drawn."""
        return bool(self.examples_per_class or self.num_examples)
