"""Where work runs, in what shapes, and how much of it at once."""

import dataclasses
import queue
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from filmfed.backend import tf
from filmfed.console import log
from filmfed.errors import InputError
from filmfed.threads import core_count, map_ahead

_Replica = TypeVar("_Replica")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_CPU_LANES = 4
_CPU_PIXELS_A_PASS = 80 * 64 * 64
_GPU_PIXELS_A_PASS = 128 * 224 * 224
_FEATURE_NUMBERS_A_PASS = 2**21


@dataclasses.dataclass(frozen=True)
class Placement:
    """Settings that change speed, and results only by rounding.

    Attributes:
      devices: Each holds one copy of the backbone.
      lanes_per_device: Threads that each run their own batches. On a CPU, independent batches keep
        the cores busier than one batch split across them.
      xla: Whether steps are compiled, on shapes padded to a few sizes. Only GPUs gain from it.
    """

    devices: tuple[str, ...]
    lanes_per_device: int = 1
    xla: bool = False

    @classmethod
    def detect(cls) -> "Placement":
        gpus = tuple(device.name for device in tf.config.list_logical_devices("GPU"))
        if gpus:
            return cls(gpus, xla=True)
        cores = tf.config.threading.get_intra_op_parallelism_threads() or core_count()
        return cls(("/device:CPU:0",), min(cores, _MAX_CPU_LANES))

    def __str__(self) -> str:
        names = ", ".join(device.removeprefix("/device:") for device in self.devices)
        return names + (" with XLA" if self.xla else "")

    def padded(self, size: int) -> int:
        """Under XLA, the next of 1, 2, 3, 4, 6, 8, 12, ..., since each shape is compiled."""
        if not self.xla or size <= 2:
            return size
        power = 1 << (size - 1).bit_length()
        return power * 3 // 4 if size <= power * 3 // 4 else power

    def images_per_pass(self, image_size: int) -> int:
        on_gpu = "GPU" in self.devices[0]
        return max(4, (_GPU_PIXELS_A_PASS if on_gpu else _CPU_PIXELS_A_PASS) // image_size**2)

    def features_per_pass(self, numbers_each: int) -> int:
        return max(16, _FEATURE_NUMBERS_A_PASS // numbers_each)

    def compile(self, function: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
        return tf.function(
            function, input_signature=signature, jit_compile=self.xla, autograph=False
        )


class Lanes(Generic[_Replica]):
    """Runs independent tasks side by side, each on the replica of whichever lane is free."""

    def __init__(self, placement: Placement, build: Callable[[int], _Replica]) -> None:
        """`build` is called once a device, with its index, under that device."""
        self.replicas: list[_Replica] = []
        self._free: queue.SimpleQueue[tuple[str, _Replica]] = queue.SimpleQueue()
        for index, device in enumerate(placement.devices):
            with tf.device(device):
                self.replicas.append(build(index))
        for _ in range(placement.lanes_per_device):
            for lane in zip(placement.devices, self.replicas, strict=True):
                self._free.put(lane)
        self.count = self._free.qsize()

    def map(
        self, task: Callable[[_Replica, _Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Results come in the order of the items, so that sums repeat bit for bit."""

        def run(item: _Item) -> _Result:
            device, replica = self._free.get()
            try:
                with tf.device(device):
                    return task(replica, item)
            finally:
                self._free.put((device, replica))

        items = list(items)
        return map_ahead(run, items, self.count if min(self.count, len(items)) > 1 else 0)


class PhysicalBatch:
    """The most examples in one pass. It halves whenever memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def fit(self, attempt: Callable[[int], _Result]) -> _Result:
        """Calls `attempt(size)`, which must be safe to repeat, until it fits."""
        while True:
            try:
                return attempt(self.size)
            except tf.errors.ResourceExhaustedError:
                if self.size == 1:
                    raise InputError(
                        "One example does not fit in memory. Lower --image_size, or use "
                        "--mixed_precision or a smaller model."
                    ) from None
                self.size //= 2
                log.warning("Out of memory: the physical batch is now %d.", self.size)
