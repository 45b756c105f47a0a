"""The table of TensorFlow Datasets sets, with VTAB's splits and label rules."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

from filmfed.imagesets.storage.tfrecords import Record

# For each of our splits: a split of TFDS, and the percentages of it to start and stop at.
Slices = Mapping[str, tuple[str, int, int]]


@dataclasses.dataclass(frozen=True)
class Task:
    """Says how to get the splits and the labels of a named set from TensorFlow Datasets.

    Attributes:
      builder: TFDS's name, as "name" or "name/config".
      slices: Where each split comes from.
      label: The feature that holds the label, a rule that works it out, or None for no labels.
      num_classes: How many labels a rule gives.
      gain: What pixels are multiplied by to run from 0 to 255.
    """

    builder: str
    slices: Slices
    label: str | Callable[[Record], int] | None = "label"
    num_classes: int = 0
    gain: int = 1


def _clevr_count(record: Record) -> int:
    return len(record.values("objects/size")) - 3


def _clevr_distance(record: Record) -> int:
    nearest = min(_depths(record, "objects/pixel_coords"), default=math.inf)
    return bisect.bisect_left((8, 8.5, 9, 9.5, 10), nearest)


def _kitti_distance(record: Record) -> int:
    objects = zip(record.values("objects/type"), _depths(record, "objects/location"), strict=True)
    vehicles = [depth for kind, depth in objects if kind < 3]  # Cars, vans and trucks.
    return bisect.bisect_left((8, 20), min(vehicles)) if vehicles else 3


def _depths(record: Record, key: str) -> Sequence[float]:
    return record.values(key)[2::3]  # Stored flat, as x, y, z of each object.


def _dsprites_location(record: Record) -> int:
    return int(record.value("label_x_position") // 2)


def _dsprites_orientation(record: Record) -> int:
    return int(record.value("label_orientation") // 2.5)


def _whole(**names: str) -> Slices:
    return {ours: (theirs, 0, 100) for ours, theirs in names.items()}


def _validation_from_train(percent: int, test: str = "test") -> Slices:
    return {
        "train": ("train", 0, percent),
        "validation": ("train", percent, 100),
        "test": (test, 0, 100),
    }


def _all_from_train(validation_start: int, test_start: int) -> Slices:
    return {
        "train": ("train", 0, validation_start),
        "validation": ("train", validation_start, test_start),
        "test": ("train", test_start, 100),
    }


OFFICIAL = _whole(train="train", validation="validation", test="test")
_TRAIN_TEST = _whole(train="train", test="test")
_CLEVR = _validation_from_train(90, test="validation")  # Its own test split has no objects.
_DSPRITES = _all_from_train(80, 90)
_SMALLNORB = {"train": ("train", 0, 100), "validation": ("test", 0, 50), "test": ("test", 50, 100)}

TASKS = {
    "cifar10": Task("cifar10", _TRAIN_TEST),
    "cifar100": Task("cifar100", _TRAIN_TEST),
    "svhn": Task("svhn_cropped", _TRAIN_TEST),
    "eurosat": Task("eurosat/rgb", _all_from_train(80, 80)),
    "crop_diseases": Task("plant_village", _all_from_train(80, 80)),
    "imagenet": Task("imagenet2012", _whole(train="train", test="validation")),
    "pass": Task("pass", _whole(train="train"), label=None),
    "vtab_caltech101": Task("caltech101", _validation_from_train(90)),
    "vtab_cifar100": Task("cifar100", _validation_from_train(90)),
    "vtab_dtd": Task("dtd", OFFICIAL),
    "vtab_flowers102": Task("oxford_flowers102", OFFICIAL),
    "vtab_pets": Task("oxford_iiit_pet", _validation_from_train(80)),
    "vtab_sun397": Task("sun397/tfds", OFFICIAL),
    "vtab_svhn": Task("svhn_cropped", _validation_from_train(90)),
    "vtab_eurosat": Task("eurosat/rgb", _all_from_train(60, 80)),
    "vtab_resisc45": Task("resisc45", _all_from_train(60, 80)),
    "vtab_patch_camelyon": Task("patch_camelyon", OFFICIAL),
    "vtab_retinopathy": Task("diabetic_retinopathy_detection/btgraham-300", OFFICIAL),
    "vtab_clevr_count": Task("clevr", _CLEVR, _clevr_count, 8),
    "vtab_clevr_distance": Task("clevr", _CLEVR, _clevr_distance, 6),
    "vtab_dsprites_location": Task("dsprites", _DSPRITES, _dsprites_location, 16, gain=255),
    "vtab_dsprites_orientation": Task("dsprites", _DSPRITES, _dsprites_orientation, 16, gain=255),
    "vtab_smallnorb_azimuth": Task("smallnorb", _SMALLNORB, "label_azimuth"),
    "vtab_smallnorb_elevation": Task("smallnorb", _SMALLNORB, "label_elevation"),
    "vtab_dmlab": Task("dmlab", OFFICIAL),
    "vtab_kitti": Task("kitti", OFFICIAL, _kitti_distance, 4),
}
