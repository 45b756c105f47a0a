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
    """Data"""

    data_path: str | None = setting(
        None,
        "A .npz file, a folder of classes or of clients, a table of labels or a folder with one, "
        "Parquet files, LEAF's JSON, or FLAIR. With --dataset_name, where that set lies.",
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
        "Your file holds a public benchmark, so treat it as a named set: keep no account, state "
        "the ε of drawn records as papers do, and let reports show losses and exact scores.",
    )
    use_fine_grained_labels: bool = setting(
        False, "FLAIR's 1,628 fine labels in place of its 17 coarse ones."
    )
    binary_label: str | None = setting(None, "Learn only whether an image has this label.")
    download: bool = setting(False, "Fetch a named set if it is missing.", may_change=True)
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
        "Exactly one label an image, or any number. Default: as the labels are written.",
        choices=("single_label", "multi_label"),
        may_change=True,
    )
    classes: str | None = setting(
        None,
        "The classes' names, in order, as one line of CSV. Other labels are dropped. Default: "
        "those in the data, each of which needs five users or examples in a private run.",
    )
    image_column: str | None = setting(
        None, "A table's column of images or their paths. Default: by its title."
    )
    label_column: str | None = setting(None, "A table's column of labels. Default: by its title.")
    client_column: str | None = setting(
        None, "A table's column of clients. Default: by its title. Empty: none."
    )
    split_column: str | None = setting(
        None, "A table's column of splits. Default: by its title. Empty: none."
    )
    label_columns: str | None = setting(
        None,
        "A table's columns that each stand for a class, as one line of CSV. An image has a class "
        "where its cell is 1, and not where it is 0, -1 or empty.",
    )
    split_names: str | None = setting(
        None, "What the values of a table's column of splits mean, as in 0=train,1=val,2=test."
    )
    # A resumed run may spell these out too.
    label_separator: str | None = setting(
        None,
        "What stands between the labels in one cell, such as ' '. Empty: nothing does. Default: | "
        "or ;, and a comma under a plural title.",
        may_change=True,
    )
    image_dir: str | None = setting(
        None, "The folder with a table's images. Default: the table's own.", may_change=True
    )
    layout: str | None = setting(
        None,
        "What the folders above an image mean, as in split/client/class/image. A * is any folder, "
        "and another word keeps only folders of that name. With class in it, no table is read.",
        may_change=True,
    )
    encoding: str | None = setting(
        None,
        "The encoding of a table without a byte-order mark, or of the names of folders, such as "
        "cp1252. Default: UTF-8.",
        may_change=True,
    )
    paper_splits: bool = setting(
        False,
        "Split a VTAB task as the few-shot paper's code does: train on the first 1,000 examples, "
        "and test on the whole test split, or on the rest if there is none.",
    )
    lanczos_size: int | None = setting(
        None,
        "First resize images to this side by Lanczos, as the few-shot paper's code does. Give the "
        "model's --image_size.",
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
        "natural", "The data's own clients, or a way to make some up.", choices=PARTITIONS
    )
    num_clients: int | None = setting(
        None,
        "Clients to make, held-out ones included. Of natural clients, how many to keep.",
        at_least=1,
    )
    examples_per_client: int | None = setting(
        None, "Size of a made-up client. Default: an equal share of the data.", at_least=1
    )
    dirichlet_alpha: float = setting(
        0.1,
        "Concentration of a client's labels (for pachinko, its coarse ones). Lower is more skewed.",
        at_least=1e-6,
        at_most=1e6,
    )
    validation_clients: int = setting(
        0, "Clients held out of training as the validation split.", at_least=0
    )
    test_fraction: float | None = setting(
        None,
        "Hold out about this share of the clients as the test split. Their ids decide, not --seed.",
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
        None, "Draw this many examples of each class (S). Default: use all the data.", at_least=1
    )
    num_examples: int | None = setting(
        None, "Draw this many examples without regard to class, as VTAB-1k does.", at_least=1
    )
    test_fraction: float | None = setting(
        None,
        "Hold out about this share of the examples as the test split. Their content decides, not "
        "--seed.",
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
