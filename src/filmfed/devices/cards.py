"""What NVIDIA's driver says of its cards. It is asked directly, before TensorFlow opens any."""

import ctypes
import dataclasses

# From cuda.h.
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE, _VIRTUAL_MEMORY_ATTRIBUTE = 75, 76, 102


@dataclasses.dataclass(frozen=True)
class Card:
    """One GPU, as its driver describes it.

    Attributes:
      name: Such as "NVIDIA H100 80GB HBM3".
      capability: Its compute capability, as (major, minor).
      memory: Its memory, in bytes.
      has_virtual_memory: Whether it offers CUDA's virtual memory management.
      driver_cuda: The newest CUDA that its driver runs, as (major, minor).
    """

    name: str
    capability: tuple[int, int]
    memory: int
    has_virtual_memory: bool
    driver_cuda: tuple[int, int]

    def __str__(self) -> str:
        return "{}, compute capability {}.{}, {:,} MiB, driver for CUDA {}.{}".format(
            self.name, *self.capability, self.memory >> 20, *self.driver_cuda
        )


def cards() -> list[Card]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES leaves, in TensorFlow's order, if any."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):  # 0 is success.
        return []
    return [_card(cuda, index) for index in range(count.value)]


def _card(cuda: ctypes.CDLL, index: int) -> Card:
    device, version, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    cuda.cuDriverGetVersion(ctypes.byref(version))

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    return Card(
        name=name.value.decode(),
        capability=(attribute(_MAJOR_ATTRIBUTE), attribute(_MINOR_ATTRIBUTE)),
        memory=memory.value,
        has_virtual_memory=bool(attribute(_VIRTUAL_MEMORY_ATTRIBUTE)),
        driver_cuda=(version.value // 1000, version.value % 1000 // 10),
    )
