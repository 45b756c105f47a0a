"""The views of `views.py`, made inside a compiled step. They differ from Pillow's by rounding."""

from collections.abc import Callable

from filmfed.backend import tf
from filmfed.centralized.pretraining.views import View

_LUMA = (0.299, 0.587, 0.114)


def rendered(pixels: tf.Tensor, views: View, size: int) -> tf.Tensor:
    """Returns one view of each image, [images, size, size, 3], as floats from 0 to 255.

    `pixels` is uint8 [images, height, width, 3], and each field of `views` has a row for each
    image.
    """
    left, top, right, bottom = tf.unstack(views.box, axis=1)
    down = _resizing(top, bottom, pixels.shape[1], size)
    across = _resizing(left, right, pixels.shape[2], size)
    across = tf.where(views.is_flipped[:, None, None] > 0, across[:, ::-1], across)
    x = _filtered(tf.cast(pixels, tf.float32), down, across)
    changes, amounts = tf.unstack(views.changes, axis=1), tf.unstack(views.amounts, axis=1)
    for change, amount in zip(changes, amounts, strict=True):
        options = [enhance(x, _each(amount)) for enhance in _CHANGES]
        for number, option in enumerate(options):
            x = tf.where(_each(change) == number, tf.clip_by_value(option, 0, 255), x)
    x = tf.where(_each(views.is_grey) > 0, _grey(x), x)
    blurring = _blurring(views.blur, size)
    return _filtered(x, blurring, blurring)


def _each(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def _filtered(x: tf.Tensor, down: tf.Tensor, across: tf.Tensor) -> tf.Tensor:
    return tf.einsum("nyh,nhxc->nyxc", down, tf.einsum("nxw,nhwc->nhxc", across, x))


def _resizing(start: tf.Tensor, stop: tf.Tensor, length: int, size: int) -> tf.Tensor:
    """Returns bilinear weights, [images, size, length], which are widened where they shrink."""
    scale = ((stop - start) / size)[:, None, None]
    centres = start[:, None, None] + (tf.range(float(size))[:, None] + 0.5) * scale
    distances = tf.abs(tf.range(float(length)) + 0.5 - centres)
    return _normalized(tf.nn.relu(1 - distances / tf.maximum(scale, 1.0)))


def _blurring(stddev: tf.Tensor, size: int) -> tf.Tensor:
    places = tf.range(float(size))
    distances = (places - places[:, None]) / tf.maximum(stddev, 1e-3)[:, None, None]
    return _normalized(tf.exp(-tf.square(distances) / 2))


def _normalized(weights: tf.Tensor) -> tf.Tensor:
    return weights / tf.reduce_sum(weights, -1, keepdims=True)


def _grey(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x * tf.constant(_LUMA), -1, keepdims=True)


def _rotated_hue(x: tf.Tensor, amount: tf.Tensor) -> tf.Tensor:
    hsv = tf.image.rgb_to_hsv(x / 255)
    return 255 * tf.image.hsv_to_rgb(tf.concat([(hsv[..., :1] + amount / 4) % 1, hsv[..., 1:]], -1))


# Brightness, contrast, saturation and hue, as `View.changes` numbers them.
_CHANGES: tuple[Callable[[tf.Tensor, tf.Tensor], tf.Tensor], ...] = (
    lambda x, amount: x + amount * x,
    lambda x, amount: x + amount * (x - tf.reduce_mean(_grey(x), [1, 2], keepdims=True)),
    lambda x, amount: x + amount * (x - _grey(x)),
    _rotated_hue,
)
