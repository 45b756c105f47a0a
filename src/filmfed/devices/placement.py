"""Where work runs, in what shapes, and how much of it at once."""

import dataclasses
import queue
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from filmfed.backend import tf
from filmfed.console import log
from filmfed.devices.gpu_problems import why_gpu_is_unused
from filmfed.devices.gpus import usable_gpus
from filmfed.devices.settings import DeviceSettings
from filmfed.errors import InputError
from filmfed.memory import is_out_of_memory
from filmfed.threads import core_count, map_ahead

_Replica = TypeVar("_Replica")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

HOST = "/device:CPU:0"
_MAX_CPU_THREADS = 4
_MOST_RESIDENT_BYTES = 2**32
_CPU_PIXELS_A_PASS = 80 * 64 * 64
_COMPILED_PIXELS_A_PASS = 128 * 224 * 224
# Under AVX2, oneDNN convolves a lone image with its reference code, which is 100 times slower.
FEWEST_IMAGES_A_PASS = 2
_MOST_COMPILED_IMAGES = 512
_FEATURE_NUMBERS_A_PASS = 2**21
_CPU_GRADIENT_NUMBERS, _GPU_GRADIENT_NUMBERS = 2**25, 2**29


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices of a run, and how they work. It changes speed, and results only by rounding.

    Attributes:
      devices: TensorFlow's names of the devices. Each holds one copy of the backbone.
      threads_per_device: How many batches a device works on at once. On a CPU, that keeps the
        cores busier than one batch split across them. On a GPU, one loads while one computes.
      xla: Whether steps are compiled, in fixed shapes, over data that stays on the device.
      resident_bytes: The most of a split that a device keeps. A larger one streams.
      training_programs: A name for each program that has been compiled for training.
    """

    devices: tuple[str, ...]
    threads_per_device: int = 1
    xla: bool = False
    resident_bytes: int = _MOST_RESIDENT_BYTES
    training_programs: list[str] = dataclasses.field(default_factory=list, compare=False)

    @classmethod
    def detect(cls, settings: DeviceSettings | None = None) -> "Placement":
        """Returns every usable GPU, or else the CPU. A run's `settings` also set TensorFloat-32."""
        choice = settings.compile if settings else "auto"
        gpus = usable_gpus()
        if gpus and settings:
            tf.config.experimental.enable_tensor_float_32_execution(settings.tf32)
        if settings and not gpus and (reason := why_gpu_is_unused()):
            log.warning("%s This run uses the CPU.", reason)
        # Most of a card must stay free for the model and its passes.
        room = min([_MOST_RESIDENT_BYTES, *(card.memory // 4 for card in gpus.values())])
        compiled = cls(tuple(gpus) or (HOST,), threads_per_device=2, xla=True, resident_bytes=room)
        is_compiled = choice == "always" or (choice == "auto" and gpus)
        return compiled if is_compiled else compiled.uncompiled()

    def uncompiled(self) -> "Placement":
        """Returns the same devices, without XLA."""
        cores = tf.config.threading.get_intra_op_parallelism_threads() or core_count()
        threads = 1 if self.has_gpu else min(cores, _MAX_CPU_THREADS)
        return dataclasses.replace(self, threads_per_device=threads, xla=False)

    def able_to_run(self, what: str, function: Callable[..., Any], *arguments: Any) -> "Placement":
        """Returns this placement, or the uncompiled one if XLA cannot translate a user's function.

        Args:
          what: The function's name in the notice.
          function: It is traced, and not run.
          arguments: Made-up tensors or arrays, in any nests.
        """
        if not self.xla:
            return self
        compiled = tf.function(function, jit_compile=True, autograph=False)
        try:
            compiled.experimental_get_compiler_ir(*tf.nest.map_structure(tf.identity, arguments))()
        except (ValueError, tf.errors.OpError) as error:
            names = sorted(set(re.findall(r"No registered '(\w+)' OpKernel", str(error))))
            log.warning(
                "%s has operations that XLA cannot compile%s. It runs uncompiled, and more slowly.",
                what,
                f" ({', '.join(names)})" if names else "",
            )
            return self.uncompiled()
        return self

    def __str__(self) -> str:
        names = ", ".join(device.removeprefix("/device:") for device in self.devices)
        return names + (" with XLA" if self.xla else "")

    @property
    def has_gpu(self) -> bool:
        """Whether the devices are GPUs."""
        return "GPU" in self.devices[0]

    @property
    def compilations(self) -> int:
        """The number of programs that have been compiled for training."""
        return len(self.training_programs)

    def images_per_pass(self, image_size: int) -> int:
        """Returns how many images of this side go through a backbone at once, by default."""
        if self.xla or self.has_gpu:
            return min(_MOST_COMPILED_IMAGES, _COMPILED_PIXELS_A_PASS // image_size**2)
        return max(4, _CPU_PIXELS_A_PASS // image_size**2)

    def gradients_per_pass(self, numbers_each: int) -> int:
        """Returns how many per-example gradients of this size are held at once."""
        most = _GPU_GRADIENT_NUMBERS if self.xla or self.has_gpu else _CPU_GRADIENT_NUMBERS
        return max(1, most // numbers_each)

    def features_per_pass(self, numbers_each: int) -> int:
        """Returns how many feature vectors of this size go through a head at once, by default."""
        return max(16, _FEATURE_NUMBERS_A_PASS // numbers_each)


def current_device() -> str:
    """Returns the name of the device on which this thread makes tensors."""
    return tf.identity(0.0).device


def products_are_rounded() -> bool:
    """Returns whether a float32 matrix product may round its factors to TensorFloat-32."""
    return bool(usable_gpus()) and tf.config.experimental.tensor_float_32_execution_enabled()


class ReplicaPool(Generic[_Replica]):
    """Runs independent tasks side by side, each on the replica of whichever thread is free."""

    def __init__(self, placement: Placement, build: Callable[[int], _Replica]) -> None:
        """`build` is called once a device, with its index, under that device."""
        self.replicas: list[_Replica] = []
        self._free: queue.SimpleQueue[tuple[str, _Replica]] = queue.SimpleQueue()
        for index, device in enumerate(placement.devices):
            with tf.device(device):
                self.replicas.append(build(index))
        for _ in range(placement.threads_per_device):
            for device, replica in zip(placement.devices, self.replicas, strict=True):
                self._free.put((device, replica))
        self.threads = self._free.qsize()

    def map(
        self, task: Callable[[_Replica, _Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Yields `task(replica, item)` in the items' order, so that sums repeat bit for bit."""

        def run(item: _Item) -> _Result:
            device, replica = self._free.get()
            try:
                with tf.device(device):
                    return task(replica, item)
            finally:
                self._free.put((device, replica))

        items = list(items)
        is_parallel = self.threads > 1 and len(items) > 1
        return map_ahead(run, items, self.threads if is_parallel else 0)


class PhysicalBatch:
    """The most examples in one pass. It halves whenever memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def fit(self, attempt: Callable[[int], _Result]) -> _Result:
        """Returns `attempt(size)`, and repeats it at half the size while it runs out of memory."""
        while True:
            try:
                return attempt(self.size)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self.size == 1:
                    raise InputError(
                        "One example does not fit in memory. Lower --image_size, or use "
                        "--mixed_precision or a smaller model."
                    ) from None
                self.size //= 2
                log.warning("Out of memory: the physical batch is now %d.", self.size)
