"""A linear head on whitened features, and the private means that fit and refine it."""

import dataclasses
import functools
import math

import numpy as np
from scipy import special

from filmfed.training.closed_form import calibration, statistics
from filmfed.training.closed_form.means import Balance, PrivateMeans

_MOMENTUM = 0.5
# Both are in units of the norm of the discriminant, and were chosen on held-out users.
_FIRST_HEAD_NORM = 0.8
STEP_LENGTH = 0.24


@dataclasses.dataclass(frozen=True)
class LinearHead:
    """A linear head whose kernel acts on centred and whitened features."""

    centre: np.ndarray
    whitening: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    multi_label: bool

    def logits(self, whitened: np.ndarray) -> np.ndarray:
        """Returns [examples, classes], for features that are whitened already."""
        return whitened @ self.kernel + self.bias

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Returns features of norm 1, [examples, features], after centring and whitening."""
        return (features - self.centre) @ self.whitening

    def descent_factors(
        self, features: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the two factors whose outer product is each example's direction of descent."""
        whitened = self.whitened(features)
        link = special.expit if self.multi_label else functools.partial(special.softmax, axis=1)
        return whitened, labels - link(self.logits(whitened))

    @property
    def balance(self) -> Balance | None:
        """The weights that keep a user's commonest class from taking its whole gradient."""
        return None if self.multi_label else statistics.by_count_of_class

    def times(self, factor: float) -> "LinearHead":
        """Returns the head whose logits are so many times these."""
        return dataclasses.replace(self, kernel=factor * self.kernel, bias=factor * self.bias)

    def confidence_rows(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns each example's record for calibration."""
        logits = self.logits(self.whitened(features))
        return calibration.confidence_rows(logits, labels, self.multi_label)


def from_data(
    means: PrivateMeans, head: LinearHead, frequencies: np.ndarray, steps: int
) -> LinearHead:
    """Replaces the head's kernel and bias by a linear discriminant, and then refines that."""
    class_sums = means.of_products(lambda x, y: (head.whitened(x), y), statistics.by_root_of_count)
    kernel, bias = statistics.discriminant(class_sums.mean, frequencies, head.multi_label)
    head = dataclasses.replace(head, kernel=kernel, bias=bias.astype(np.float32))
    if not steps:
        return head
    step_length = STEP_LENGTH * float(np.linalg.norm(head.kernel)) / math.sqrt(steps)
    # The more of the class sums is noise, the less sure the first head should be.
    trust = math.sqrt(max(0.02, statistics.signal_share(class_sums.mean, class_sums.noise)))
    head = dataclasses.replace(head, kernel=_FIRST_HEAD_NORM * trust * head.kernel)
    return descended(means, head, np.zeros_like(head.kernel), step_length, steps)


def descended(
    means: PrivateMeans, head: LinearHead, velocity: np.ndarray, step_length: float, steps: int
) -> LinearHead:
    """Returns the head after so many steps with momentum, each of which is one private mean.

    Steps have a fixed length, so there is no rate to suit to the features or to the noise.
    """
    for _ in range(steps):
        descent = means.of_products(head.descent_factors, head.balance).mean
        velocity = _MOMENTUM * velocity + step_length * statistics.unit(descent)
        head = dataclasses.replace(head, kernel=head.kernel + velocity)
    return head


def calibrated(means: PrivateMeans, head: LinearHead) -> LinearHead:
    """Returns the head with logits that are scaled to be as sure as they are right."""
    released = means.of_rows(head.confidence_rows, calibration.CLIP)
    scale = calibration.calibrating_scale(released)
    if not released.noise:  # Nothing then keeps the head from learning these examples by heart.
        scale = min(scale, 1)
    return head.times(scale)
