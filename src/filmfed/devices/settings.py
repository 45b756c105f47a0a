"""The flags that choose how a device computes. Does not import TensorFlow."""

import dataclasses

from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    """Device"""

    compile: str = setting(
        "auto",
        "When to compile training steps with XLA, which uses fixed shapes and keeps the data on "
        "the device. auto compiles on a GPU. always compiles on a CPU too, where that is slower.",
        choices=("auto", "always", "never"),
        may_change=True,
    )
    tf32: bool = setting(
        True,
        "On a GPU, multiply float32 matrices in the faster TensorFloat-32 format. Updates stay "
        "within the clip norm either way.",
        may_change=True,
    )
