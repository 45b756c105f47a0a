"""Refusing what cannot fit in memory, and recognising when a device has run out of it."""

import contextlib
import re
import resource
from pathlib import Path

from filmfed.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_RESOURCE_EXHAUSTED = 8  # TensorFlow's error code.
# A copy to a device, cuBLAS and the tuning of convolutions report it under other codes.
_OUT_OF_MEMORY = re.compile(
    "Dst tensor is not initialized|out.of.memory|RESOURCE_EXHAUSTED|ALLOC_FAILED", re.IGNORECASE
)


def memory_limit() -> int:
    """Returns the bytes that this process could ever have: the machine's, or a lower limit."""
    import psutil

    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: int, what: str, remedy: str = "Lower it.") -> None:
    """Raises an InputError if `what`, which takes at least `size` bytes, cannot fit."""
    if size > 2**28 and size > (limit := memory_limit()):
        raise InputError(
            f"{what} needs at least {size / 2**30:,.1f} GiB of memory, and there are "
            f"{limit / 2**30:,.1f}. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether TensorFlow raised the error because a device's memory ran out."""
    code = getattr(error, "error_code", None)
    return code == _RESOURCE_EXHAUSTED or bool(code and _OUT_OF_MEMORY.search(str(error)))
