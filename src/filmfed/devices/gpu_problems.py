"""Why a GPU cannot be used. TensorFlow gives no reason, buries it in its log, or crashes later."""

import ctypes
import dataclasses
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

from filmfed.backend import tf
from filmfed.devices.cards import Card, cards
from filmfed.versions import installed_versions

_KERNEL_MODULE = Path("/proc/driver/nvidia/version")
_DRIVERS = {(12, 0): 525, (12, 1): 530, (12, 2): 535, (12, 3): 545, (12, 4): 550, (12, 5): 555}
_OLDEST_DRIVER = min(_DRIVERS.values())
_PASCAL, _TURING, _HOPPER = (6, 0), (7, 5), (9, 0)  # Compute capabilities.
_CUDNN_BEFORE_TURING = "9.10.2.21"  # Later releases have no code for older cards.
# TensorFlow skips every GPU unless it can open all of these. By the package that has each.
_LIBRARIES = {
    "nvidia-cuda-runtime-cu12": "libcudart.so.12",
    "nvidia-cublas-cu12": "libcublas.so.12",
    "nvidia-cufft-cu12": "libcufft.so.11",
    "nvidia-cusolver-cu12": "libcusolver.so.11",
    "nvidia-cusparse-cu12": "libcusparse.so.12",
    "nvidia-cudnn-cu12": "libcudnn.so.9",
}


@dataclasses.dataclass(frozen=True)
class Driver:
    """What `nvidia-smi` says: the version, or else its complaint."""

    version: str = ""
    complaint: str = ""


def nvidia_driver() -> Driver | None:
    """Returns what `nvidia-smi` says of the driver, or None if the machine shows no sign of one."""
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=15, check=False)
    except OSError:
        return Driver() if _KERNEL_MODULE.exists() else None
    except subprocess.TimeoutExpired:
        return Driver(complaint="no answer in 15 s")
    lines = (answer.stdout + answer.stderr).strip().splitlines()
    rows = [line.split(", ", 1) for line in lines if line[:1].isdigit() and ", " in line]
    if not rows:
        return Driver(complaint=lines[0] if lines else "no output")
    return Driver(rows[0][0])


def why_card_would_fail(card: Card) -> str | None:
    """Returns the cause and its remedy, if TensorFlow would take the card and then crash on it."""
    # From Hopper on, the driver must translate most of TensorFlow's kernels from CUDA 12.5's PTX.
    needed = (12, 5) if card.capability >= _HOPPER else (12, 0)
    cudnn = installed_versions().get("nvidia-cudnn-cu12", _CUDNN_BEFORE_TURING)
    if card.capability < _PASCAL:
        cause = "it is too old. TensorFlow needs a P100, a GTX 10-series card, or a later one."
    elif card.driver_cuda < needed:
        driver = _DRIVERS.get(card.driver_cuda, f"older than {_OLDEST_DRIVER}")
        cause = f"its driver, {driver}, is too old for it. Install {_DRIVERS[needed]} or later."
    elif not card.has_virtual_memory:
        cause = (
            "it lacks CUDA's virtual memory management, as some virtual shares of a card do. "
            "Ask for a whole card, or for unified memory in the vGPU's profile."
        )
    elif card.capability < _TURING and not cudnn.startswith("9.10."):
        cause = (
            f"cuDNN {cudnn} has no code for a card this old. "
            f"Run `pip install nvidia-cudnn-cu12=={_CUDNN_BEFORE_TURING}`."
        )
    else:
        return None
    return f"TensorFlow cannot use the {card.name}: {cause}"


def why_gpu_is_unused() -> str | None:
    """Returns the cause and its remedy, or None if TensorFlow lists a GPU or there is none."""
    if tf.config.list_physical_devices("GPU"):
        return None
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "TensorFlow has no support for Apple's GPU. Training on a GPU takes an NVIDIA card."
    driver = nvidia_driver()
    if not driver and not cards():  # A container may have the driver's library alone.
        return None
    return f"TensorFlow cannot use this machine's NVIDIA GPU: {_cause(driver or Driver())}"


def _cause(driver: Driver) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = f"CUDA_VISIBLE_DEVICES={visible!r} hides it. Unset that to train on it."
    if visible is not None and (not visible or visible.startswith("-")):
        return hidden
    if driver.complaint:
        return (
            f"nvidia-smi fails ({driver.complaint.rstrip('.')}). Restart after a driver's update, "
            "or install the driver again."
        )
    if not tf.test.is_built_with_cuda():
        return (
            f"this TensorFlow, for {platform.machine()}, was built without CUDA. "
            "Install a build that has it, such as the `tensorflow` package for x86-64 Linux."
        )
    if driver.version and int(driver.version.partition(".")[0]) < _OLDEST_DRIVER:
        return f"its driver, {driver.version}, is too old. Install {_OLDEST_DRIVER} or later."
    if missing := [name for package, name in _LIBRARIES.items() if not _is_found(package, name)]:
        return (
            f"the CUDA libraries {', '.join(missing)} are missing. Install filmfed with its `gpu` "
            "extra, or in a checkout use `FILMFED_CUDA=1 ./run doctor`."
        )
    if missing := [name for name in ("libcuda.so.1", "libnvidia-ml.so.1") if not _opens(name)]:
        return (
            f"the driver's {missing[0]} is not on the library path. Start a container with "
            "`--gpus all` and NVIDIA_DRIVER_CAPABILITIES=compute,utility (Docker), or with `--nv` "
            "(Apptainer)."
        )
    if visible is not None:
        return f"CUDA_VISIBLE_DEVICES={visible!r} may name no card here. See `nvidia-smi -L`."
    return (
        "the driver and CUDA look complete. Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's reason."
    )


def _is_found(package: str, library: str) -> bool:
    """TensorFlow looks in its own site-packages, and where the system keeps libraries."""
    packages = str(Path(tf.__file__).parents[1])
    installed = importlib.metadata.distributions(name=package, path=[packages])
    return any(installed) or _opens(library)


def _opens(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
