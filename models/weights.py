"""Where a network's weights live, and what is computed from frozen ones once and for all."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np

from filmfed.backend import eager_mode, tf
from filmfed.files import digest

Weights = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class WeightSpec:
    """A weight as its layer declares it.

    Attributes:
      shape: Convolutions are [height, width, in, out], dense layers [in, out].
      fill: The value of every entry in a new network, or None for random ones.
      role: "film" for a scale or offset that FiLM trains, "statistic" for what no gradient ever
        trains, else "weight".
    """

    shape: tuple[int, ...]
    fill: float | None = None
    role: str = "weight"

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Returns a new weight: `fill` everywhere, or Gaussian with a variance of 1 / fan-in."""
        if self.fill is not None:
            return np.full(self.shape, self.fill, np.float32)
        fan_in = np.prod(self.shape[:-1])
        return rng.standard_normal(self.shape, np.float32) / np.float32(np.sqrt(fan_in))


@dataclasses.dataclass(frozen=True)
class Site:
    """A layer of a backbone, as an adaptation sees it.

    Attributes:
      name: What its weights' names begin with, such as "layer1.0.conv1".
      kind: "dense", "conv", "depthwise", "norm", or "other" for weights outside any such layer.
      weights: Its frozen weights, by their whole names.
      kernel_shape: [in, out] or [height, width, in, out], if it has a kernel.
      stride: The stride, if it is a convolution.
      lora: Whether the architecture marks it for LoRA.
      to_kernel: Computes the kernel from the stored weight, where the two differ.
    """

    name: str
    kind: str = "other"
    weights: Mapping[str, WeightSpec] = dataclasses.field(default_factory=dict)
    kernel_shape: tuple[int, ...] = ()
    stride: int = 1
    lora: bool = False
    to_kernel: Callable[[tf.Tensor], tf.Tensor] | None = None

    def kernel(self, frozen: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns the frozen kernel that the layer applies, of `kernel_shape`."""
        weight = frozen[f"{self.name}.weight"]
        if not self.to_kernel:
            return weight
        with eager_mode():
            return self.to_kernel(tf.constant(weight)).numpy()


class WeightStore(Mapping[str, np.ndarray]):
    """Frozen tensors on one device. Graphs refer to them, and hold no copy."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        with tf.init_scope():
            self.tensors = {name: tf.identity(weights[name]) for name in weights}
        self._derived: dict[Hashable, tf.Tensor] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.tensors[name])  # On a CPU this is a read-only view, not a copy.

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the weights' names and values."""
        return digest(*(digest(name, self[name]) for name in sorted(self.tensors)))

    def tensor(self, name: str, dtype: tf.DType) -> tf.Tensor:
        """Returns a weight as a tensor of this type."""
        if dtype == tf.float32 and tf.compat.v1.executing_eagerly_outside_functions():
            return self.tensors[name]
        return self.derived(name, lambda: self[name], dtype)

    def derived(self, key: Hashable, make: Callable[[], np.ndarray], dtype: tf.DType) -> tf.Tensor:
        """Returns the constant `make()` as a tensor, computed on the first request for `key`."""
        if not tf.compat.v1.executing_eagerly_outside_functions():
            # TFF serialises whole graphs, which therefore cannot refer to tensors outside them.
            return tf.cast(tf.constant(make(), tf.float32), dtype)
        with self._lock, tf.init_scope():
            if (key, dtype) not in self._derived:
                self._derived[key, dtype] = tf.cast(tf.identity(make().astype(np.float32)), dtype)
            return self._derived[key, dtype]
