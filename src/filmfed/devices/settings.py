"""The flags that choose how a device computes. Does not import TensorFlow."""

import dataclasses

from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    """Device"""

    compile: str = setting(
        "auto",
        "Compile steps with XLA, in fixed shapes, over data kept on the device. auto: on a GPU. "
        "always takes that route on a CPU too, where it is slower.",
        choices=("auto", "always", "never"),
        may_change=True,
    )
    tf32: bool = setting(
        True,
        "On a GPU, multiply float32 matrices in TensorFloat-32. The clip holds either way.",
        may_change=True,
    )
