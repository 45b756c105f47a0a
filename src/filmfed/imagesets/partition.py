"""From a data set to the clients of federated training."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from filmfed.console import log
from filmfed.errors import InputError
from filmfed.imagesets import allocation
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.settings import PartitionSettings
from filmfed.imagesets.storage.content_hashes import content_hashes
from filmfed.keys import generator, key_of, mix

NO_SCORE = (
    "This run will have no score on held-out data, since the data has no test or validation split. "
    "--test_fraction=0.2 would hold some out."
)


@dataclasses.dataclass(frozen=True)
class Clients:
    """Says which client owns which examples of a split.

    Attributes:
      ids: The clients' names, sorted.
      positions: For each client, its examples' positions in the split, in file order.
    """

    ids: np.ndarray
    positions: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_owners(cls, owners: np.ndarray) -> "Clients":
        """Returns the clients in `owners`, which has the client's id for each example."""
        order = np.argsort(owners, kind="stable")
        ids, starts = np.unique(owners[order], return_index=True)
        return cls(ids, np.split(order, starts[1:]) if len(ids) else [])


@dataclasses.dataclass(frozen=True)
class Federation:
    """Holds the data of a federated run.

    Attributes:
      train: The examples of the training clients, and no others.
      clients: The training clients, with positions in `train`.
      validation: The held-out clients' examples if any were asked for, else the data's own split.
      test: The same for testing. Held-out examples keep their clients, synthetic or not.
      synthetic: Whether the clients were made by a partition, and so are not real users.
    """

    train: Split
    clients: Clients
    validation: Split | None
    test: Split | None
    synthetic: bool

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that have examples, under "train", "validation" and "test"."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}


def federate(dataset: Dataset, settings: PartitionSettings, seed: int) -> Federation:
    """Divides the training split among clients, and holds some out to validate and to test.

    Args:
      dataset: The data. It must name its clients if the partition is natural.
      settings: How to form the clients, and how many to hold out.
      seed: The public seed of the partition, and of the draws of clients.
    """
    synthetic = settings.partition != "natural"
    train = (_synthetic if synthetic else _natural)(dataset.train, settings, seed)
    validation, test = dataset.validation, dataset.test
    if fraction := settings.test_fraction:
        assert train.clients is not None
        ids, owners = np.unique(train.clients, return_inverse=True)
        if synthetic:  # They are alike, and outside ε, so the share can be exact.
            is_tested = np.arange(len(ids)) < max(1, round(fraction * len(ids)))
        else:
            is_tested = _falls_in_test([key_of(name) for name in ids.tolist()], fraction)
        _announce_test(is_tested, "clients", fraction, dataset)
        train, test = train.subset(~is_tested[owners]), train.subset(is_tested[owners])
    if settings.validation_clients:
        held, total = _draw_clients(train, settings.validation_clients, seed, "validation clients")
        if settings.validation_clients >= total:
            raise InputError(
                f"--validation_clients={settings.validation_clients} leaves none of the "
                f"{total:,} clients to train."
            )
        if validation is not None:
            log.info("Validating on held-out clients, in place of the data's validation split.")
        train, validation = train.subset(~held), train.subset(held)
    assert train.clients is not None
    return Federation(train, Clients.from_owners(train.clients), validation, test, synthetic)


def with_test_examples(dataset: Dataset, fraction: float | None) -> Dataset:
    """Moves about this share of the training examples to a test split, for centralized training.

    Each example's own bytes decide where it goes, so its copies go to the same side.
    """
    if not fraction:
        return dataset
    train = dataset.train
    is_tested = tested_examples(dataset, fraction)
    _announce_test(is_tested, "examples", fraction, dataset)
    return dataclasses.replace(
        dataset, train=train.subset(~is_tested), test=train.subset(is_tested)
    )


def tested_examples(dataset: Dataset, fraction: float) -> np.ndarray:
    """Returns a mask of the training examples that `with_test_examples` holds out."""
    return _falls_in_test(content_hashes(dataset.train.source, dataset.train.rows), fraction)


def can_hold_out(dataset: Dataset, settings: PartitionSettings, fraction: float, seed: int) -> bool:
    """Returns whether `federate` would test on any client if `test_fraction` were `fraction`."""
    if settings.partition != "natural":
        return len(_sizes(len(dataset.train), settings)) > 1
    clients = _natural(dataset.train, settings, seed).clients
    assert clients is not None
    return bool(_falls_in_test([key_of(x) for x in np.unique(clients).tolist()], fraction).any())


def _falls_in_test(keys: ArrayLike, fraction: float) -> np.ndarray:
    """Decides for each record by itself. With an exact count, a new record would displace one.

    It takes no seed, or one run of a sweep would be validated on what another is tested on.
    """
    return mix(key_of("test"), keys) / 2.0**64 < fraction


def _announce_test(is_tested: np.ndarray, unit: str, fraction: float, dataset: Dataset) -> None:
    count, total = int(is_tested.sum()), len(is_tested)
    if count in (0, total):
        outcome, remedy = ("all", "Lower") if count else ("none", "Raise")
        raise InputError(
            f"--test_fraction={fraction:g} holds out {outcome} of the {total:,} {unit}. "
            f"{remedy} it."
        )
    instead = ", in place of the data's test split" if dataset.test else ""
    log.info("Testing on %s of the %s %s%s.", f"{count:,}", f"{total:,}", unit, instead)


def _draw_clients(split: Split, count: int, seed: int, purpose: str) -> tuple[np.ndarray, int]:
    """Returns a mask of the examples of `count` clients drawn by id, and the number of clients."""
    assert split.clients is not None
    ids, owners = np.unique(split.clients, return_inverse=True)
    keys = mix(seed, key_of(purpose), [key_of(name) for name in ids.tolist()])
    return np.isin(owners, np.argsort(keys)[:count]), len(ids)


def _natural(split: Split, settings: PartitionSettings, seed: int) -> Split:
    if split.clients is None:
        raise InputError(
            "This data does not say which client owns each example. Add client ids (in a table, "
            "see --client_column), or make clients up with --partition=iid or "
            "--partition=dirichlet, and --num_clients."
        )
    if settings.examples_per_client is not None:
        raise InputError(
            "--examples_per_client is for made-up clients, so it needs --partition=iid, dirichlet "
            "or pachinko. To cap natural clients, use --max_elements_per_client."
        )
    if settings.num_clients is None:
        return split
    kept, total = _draw_clients(split, settings.num_clients, seed, "kept clients")
    if settings.num_clients > total:
        raise InputError(f"--num_clients={settings.num_clients}, but the data has {total:,}.")
    log.info("Using %s of the data's %s clients.", f"{settings.num_clients:,}", f"{total:,}")
    return split.subset(kept)


def _synthetic(split: Split, settings: PartitionSettings, seed: int) -> Split:
    sizes = _sizes(len(split), settings)
    rng = generator(seed, "partition")
    alpha = settings.dirichlet_alpha
    if settings.partition == "iid":
        owners = allocation.iid(len(split), sizes, rng)
    elif split.labels.ndim != 1:
        raise InputError(
            f"--partition={settings.partition} needs one label per image, and this data is "
            "multi-label. Use --partition=iid or --partition=natural."
        )
    elif settings.partition == "dirichlet":
        owners = allocation.dirichlet(split.labels, sizes, alpha, rng)
    elif split.coarse_labels is None:
        raise InputError(
            "--partition=pachinko needs coarse labels (y_train_coarse in a .npz file), and this "
            "data has none. Use --partition=dirichlet."
        )
    else:
        owners = allocation.pachinko(split.labels, split.coarse_labels, sizes, alpha, rng)
    # Padded, so that the names sort as the numbers do.
    names = np.char.zfill(np.arange(len(sizes)).astype(str), len(str(len(sizes) - 1)))
    return dataclasses.replace(split, clients=names[owners]).subset(owners >= 0)


def _sizes(available: int, settings: PartitionSettings) -> np.ndarray:
    count, each = settings.num_clients, settings.examples_per_client
    if count is None:
        if each is None:
            raise InputError(
                f"--partition={settings.partition} needs --num_clients or --examples_per_client."
            )
        count, each = math.ceil(available / each), None
    if count * (each or 1) > available:
        size = f" with --examples_per_client={each}" if each else ""
        raise InputError(
            f"--num_clients={count}{size} needs {count * (each or 1):,} training examples, "
            f"but the data has {available:,}."
        )
    used = count * each if each else available
    if used < available:
        log.info("The clients hold %s of the %s training examples.", f"{used:,}", f"{available:,}")
    return used // count + (np.arange(count) < used % count)
