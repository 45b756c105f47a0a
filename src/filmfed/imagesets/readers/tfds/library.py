"""TensorFlow Datasets, kept from looking things up in the cloud, and where it keeps a set."""

import errno
import importlib.util
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.files import locked

INFO_FILE = "dataset_info.json"
# TFDS would find out that one of these is missing only after hours of downloading or preparing.
_NEED_OPENCV = ("sun397", "kitti", "diabetic_retinopathy_detection")
_MANUAL = {
    "imagenet2012": ("ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"),
    "resisc45": ("NWPU-RESISC45/",),
    "diabetic_retinopathy_detection": ("train/", "test/", "sample/", "trainLabels.csv"),
}


def import_tfds() -> Any:
    """Returns TensorFlow Datasets (TFDS), set up so that its builders look nothing up online.

    Import it only through this function, which says how to install it if it is missing.
    """
    import filmfed.backend  # noqa: F401  (First, or TFDS imports TensorFlow noisily.)

    tfds = import_extra("tensorflow_datasets", "tfds", "This data set")
    visibility = tfds.core.visibility
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # TFDS has no public switch.
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])  # No community catalog.
    return tfds


def default_root() -> Path:
    """Returns the folder in which TFDS keeps its sets by default."""
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().absolute()


def find_prepared(place: Path, builder: str) -> Path | None:
    """Returns the folder of the newest prepared version of the set `builder`, or None.

    `place` is TFDS's data folder, or any level below it.
    """
    if (place / INFO_FILE).is_file():
        return place
    parts = builder.split("/")
    for depth in range(len(parts) + 1):
        found = (file.parent for file in place.joinpath(*parts[depth:]).glob(f"*/{INFO_FILE}"))
        # A preparation that did not finish has a suffix on its version.
        versions = [folder for folder in found if re.fullmatch(r"\d+\.\d+\.\d+", folder.name)]
        if versions:
            return max(versions, key=lambda folder: tuple(map(int, folder.name.split("."))))
    return None


def prepare(root: Path, builder_name: str) -> Path:
    """Has TFDS download a set and write its shards under `root`, and returns their folder."""
    tfds = import_tfds()
    name, _, config = builder_name.partition("/")
    builder = tfds.builder_cls(name)(data_dir=str(root), config=config or None)
    if name in _NEED_OPENCV and not importlib.util.find_spec("cv2"):
        raise InputError(
            f"TensorFlow Datasets needs OpenCV to prepare {name}. Install it first: "
            f"{shlex.quote(sys.executable)} -m pip install opencv-python-headless"
        )
    manual = root / "downloads" / "manual"
    if lacking := [entry for entry in _MANUAL.get(name, ()) if not (manual / entry).exists()]:
        instructions = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        raise InputError(
            f"{name} needs a manual download into {manual}, which lacks {', '.join(lacking)}. "
            f"{instructions}"
        )
    root.mkdir(parents=True, exist_ok=True)
    options = tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=str(manual))
    try:
        with locked(root / f".{name}.lock"):
            builder.download_and_prepare(download_config=options)
    except Exception as error:  # Each builder fails in its own way.
        if "No space left" in str(error) or "Not enough disk space" in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(root)) from None
        if isinstance(error, OSError) and error.errno in (errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        raise InputError(
            f"TensorFlow Datasets could not prepare {builder_name}: {' '.join(str(error).split())} "
            f"Run `tfds build {builder_name}` elsewhere, and point --data_path at the result."
        ) from None
    return Path(builder.data_dir)
