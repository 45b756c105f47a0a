"""The GPUs that filmfed uses. No other module asks TensorFlow for them."""

import functools
import os

from filmfed.backend import tf
from filmfed.console import log
from filmfed.devices.cards import Card, cards
from filmfed.devices.gpu_problems import why_card_would_fail
from filmfed.devices.program_cache import keep_compiled_programs
from filmfed.errors import InputError

_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"


def is_deterministic() -> bool:
    """Returns whether XLA picks its kernels without timing them, and adds in a fixed order."""
    return _DETERMINISTIC in os.environ.get("XLA_FLAGS", "")


def request_determinism() -> None:
    """Makes compiled programs repeat bit for bit. It must come before `usable_gpus`."""
    if is_deterministic() or not cards():
        return
    if usable_gpus.cache_info().currsize:
        log.warning(
            "This process has used the GPU already, so --noise_seed repeats the run only up to "
            "rounding. For an exact repeat, start Python with XLA_FLAGS=%s.",
            _DETERMINISTIC,
        )
    else:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}"


@functools.cache
def usable_gpus() -> dict[str, Card]:
    """Returns the cards by TensorFlow's names for them, and hides any on which a run would crash.

    The first call must come before TensorFlow's first operation, which fixes its devices.
    """
    found = cards()
    keep_compiled_programs(found)
    listed = dict(zip(tf.config.list_physical_devices("GPU"), found, strict=False))
    visible = {device: listed[device] for device in tf.config.get_visible_devices("GPU")}
    reasons = {device: why_card_would_fail(card) for device, card in visible.items()}
    usable = [device for device, reason in reasons.items() if not reason]
    if problems := " ".join(sorted({reason for reason in reasons.values() if reason})):
        try:
            tf.config.set_visible_devices(usable, "GPU")
        except RuntimeError:
            raise InputError(f"{problems} Or hide the card with CUDA_VISIBLE_DEVICES.") from None
        log.warning("%s This run uses %s.", problems, "the other cards" if usable else "the CPU")
    # A user may have split a card into several logical devices.
    parts = [
        visible[device]
        for device in usable
        for _ in tf.config.get_logical_device_configuration(device) or [device]
    ]
    names = [device.name for device in tf.config.list_logical_devices("GPU")]
    return dict(zip(names, parts, strict=False))
