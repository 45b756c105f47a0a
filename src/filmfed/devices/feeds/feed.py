"""Feeds: a split's examples on a device, a pass at a time.

A pass is one physical batch: the examples that go through the network together.
A feed takes all the passes of a round at once, so that the host need not wait between them.
"""

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.console import progress_bar
from filmfed.devices.feeds.decoding import Decoder
from filmfed.devices.feeds.inputs import Inputs, PixelSource
from filmfed.devices.feeds.stored import ByPass, Rows, StoredPixels, at_pass, map_plan
from filmfed.devices.placement import Placement, current_device
from filmfed.imagesets.pixels import draw_views, enlarged_side
from filmfed.memory import is_out_of_memory
from filmfed.threads import map_ahead

_PASSES_AHEAD = 4
_IMAGES_A_LOAD = 1024


class Feed(abc.ABC):
    """Brings a split's examples to one device, as inputs for a classifier."""

    @abc.abstractmethod
    def passes(self, positions: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        """Yields the inputs for each row of `positions`, which is [passes, examples].

        `keys` has the same shape, and picks each example's augmentation.
        """

    @abc.abstractmethod
    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> Any:
        """Returns the inputs of one pass, for `positions` and `keys` of the shape [examples]."""


def feed_of(inputs: Inputs, placement: Placement, *, read_once: bool = False) -> Feed:
    """Returns the feed of these inputs for the current device.

    With `read_once`, images are streamed, and kept neither on the device nor on disk.
    """
    if not placement.xla:
        return HostFeed(inputs)
    if read_once and (source := inputs.pixel_source()):
        return StreamedPixels(source, _decoder(source))
    with inputs.lock:
        if current_device() not in inputs.feeds:
            inputs.feeds[current_device()] = _reusable_feed(inputs, placement.resident_bytes)
        return inputs.feeds[current_device()]


def _reusable_feed(inputs: Inputs, resident_bytes: int) -> Feed:
    """Keeps the split on the device if it is within the limit, and the device has the memory."""
    source = inputs.pixel_source()
    if source is None:
        fits = len(inputs) * inputs.views * inputs.read(np.arange(1)).nbytes <= resident_bytes
        if fits and (feed := _unless_out_of_memory(lambda: ResidentFeatures(inputs))):
            return feed
        return HostFeed(inputs)
    decoder = _decoder(source)
    fits = len(inputs) * decoder.bytes_each <= resident_bytes
    if fits and (feed := _unless_out_of_memory(lambda: ResidentPixels(source, decoder))):
        return feed
    decoder.keep_a_copy_on_disk(len(inputs))
    return StreamedPixels(source, decoder)


def _unless_out_of_memory(build: Callable[[], Feed]) -> Feed | None:
    try:
        return build()
    except tf.errors.OpError as error:
        if not is_out_of_memory(error):
            raise
        return None


def _decoder(source: PixelSource) -> Decoder:
    return Decoder(source.images, enlarged_side(source.size) if source.augment else source.size)


class StreamingFeed(Feed):
    """Threads load the coming passes, and send them, while the device works on this one."""

    def __init__(self) -> None:
        self._device = current_device()

    def passes(self, positions: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        """Yields each pass's inputs, which threads have read and sent ahead."""

        def send(index: int) -> Any:
            loaded = self.read(positions[index], None if keys is None else keys[index])
            with tf.device(self._device):
                return tf.nest.map_structure(tf.identity, loaded)

        return map_ahead(send, range(len(positions)), _PASSES_AHEAD)


class HostFeed(StreamingFeed):
    """The host prepares everything, as suits a CPU and features too many for a device."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._read = inputs.read

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
        """Returns the array that the host has prepared."""
        return self._read(positions, keys)


class StreamedPixels(StreamingFeed):
    """Decodes images for each pass, and leaves their resizing and augmentation to the device."""

    def __init__(self, source: PixelSource, decoder: Decoder) -> None:
        super().__init__()
        self._rows, self._decoder = source.split.rows, decoder
        self._size, self._augment = source.size, source.augment

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> StoredPixels:
        """Returns the decoded images, with their crops and flips if they are augmented."""
        pixels, contents = self._decoder.read(self._rows[positions])
        if keys is None or not self._augment:
            return StoredPixels(pixels)
        return StoredPixels(pixels, draw_views(keys, contents, self._size))


class ResidentFeed(Feed):
    """The examples stay on the device, and the host sends only indices."""

    @abc.abstractmethod
    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> Any:
        """Returns the inputs of all passes at once, from which `at_pass` picks one pass."""

    def passes(self, positions: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        """Yields each pass's inputs, from one plan for all of them."""
        plan = self.planned(positions, keys)
        return (at_pass(plan, index) for index in range(len(positions)))

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> Any:
        """Returns the inputs of one pass, as indices into the device's table."""
        return map_plan(lambda values: values, self.planned(positions, keys))


class ResidentPixels(ResidentFeed):
    """Keeps all of a split's decoded images on the device."""

    def __init__(self, source: PixelSource, decoder: Decoder) -> None:
        self._size, self._augment = source.size, source.augment
        rows = source.split.rows
        pixels = np.empty((len(rows), *decoder.shape), np.uint8)
        self._contents = np.empty(len(rows), np.uint32)
        with progress_bar("Loading images", len(rows), "image", delay=2, leave=False) as bar:
            for start in range(0, len(rows), _IMAGES_A_LOAD):
                part = slice(start, start + _IMAGES_A_LOAD)
                pixels[part], self._contents[part] = decoder.read(rows[part])
                bar.update(len(rows[part]))
        self._pixels = tf.identity(pixels)

    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> StoredPixels:
        """Returns the images' rows, with their crops and flips if they are augmented."""
        rows = Rows(self._pixels, ByPass.of(positions))
        if keys is None or not self._augment:
            return StoredPixels(rows)
        return StoredPixels(
            rows, ByPass.of(draw_views(keys, self._contents[positions], self._size))
        )


class ResidentFeatures(ResidentFeed):
    """Keeps all of a split's features on the device, one view after another."""

    def __init__(self, inputs: Inputs) -> None:
        self._count, self._views = len(inputs), inputs.views
        positions = np.arange(len(inputs))
        keys = (np.full(len(inputs), view, np.uint64) for view in range(inputs.views))
        self._features = tf.identity(np.concatenate([inputs.read(positions, key) for key in keys]))

    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> Rows:
        """Returns the rows of the views that the keys pick."""
        views = 0 if keys is None else (keys % np.uint64(self._views)).astype(np.int64)
        return Rows(self._features, ByPass.of(views * self._count + positions))
