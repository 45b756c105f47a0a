"""Feeds: a split's examples on a device, a pass at a time.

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
    @abc.abstractmethod
    def passes(self, positions: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        """A classifier's inputs for each row of [passes, examples]. Keys pick the views."""

    @abc.abstractmethod
    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> Any:
        """Those of one pass."""


def feed_of(inputs: Inputs, placement: Placement, *, read_once: bool = False) -> Feed:
    """For the current device. What is read only once is not worth keeping."""
    if not placement.xla:
        return HostFeed(inputs)
    if read_once and (source := inputs.pixel_source()):
        return StreamedPixels(source, _decoder(source))
    with inputs.lock:
        if current_device() not in inputs.feeds:
            inputs.feeds[current_device()] = _lasting_feed(inputs, placement.resident_bytes)
        return inputs.feeds[current_device()]


def _lasting_feed(inputs: Inputs, room: int) -> Feed:
    """On the device if it fits there, by our count and then by the device's own."""
    source = inputs.pixel_source()
    if source is None:
        fits = len(inputs) * inputs.views * inputs.read(np.arange(1)).nbytes <= room
        if fits and (feed := _unless_out_of_memory(lambda: ResidentFeatures(inputs))):
            return feed
        return HostFeed(inputs)
    decoder = _decoder(source)
    fits = len(inputs) * decoder.bytes_each <= room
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
        return self._read(positions, keys)


class StreamedPixels(StreamingFeed):
    def __init__(self, source: PixelSource, decoder: Decoder) -> None:
        super().__init__()
        self._rows, self._decoder = source.split.rows, decoder
        self._size, self._augment = source.size, source.augment

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> StoredPixels:
        pixels, contents = self._decoder.read(self._rows[positions])
        if keys is None or not self._augment:
            return StoredPixels(pixels)
        return StoredPixels(pixels, draw_views(keys, contents, self._size))


class ResidentFeed(Feed):
    """The examples stay on the device, and the host sends only indices."""

    @abc.abstractmethod
    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> Any:
        """The inputs of all passes at once, for `at_pass`."""

    def passes(self, positions: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        plan = self.planned(positions, keys)
        return (at_pass(plan, index) for index in range(len(positions)))

    def read(self, positions: np.ndarray, keys: np.ndarray | None = None) -> Any:
        return map_plan(lambda values: values, self.planned(positions, keys))


class ResidentPixels(ResidentFeed):
    def __init__(self, source: PixelSource, decoder: Decoder) -> None:
        self._size, self._augment, rows = source.size, source.augment, source.split.rows
        pixels = np.empty((len(rows), *decoder.shape), np.uint8)
        self._contents = np.empty(len(rows), np.uint32)
        with progress_bar("Loading images", len(rows), "image", delay=2, leave=False) as bar:
            for start in range(0, len(rows), _IMAGES_A_LOAD):
                part = slice(start, start + _IMAGES_A_LOAD)
                pixels[part], self._contents[part] = decoder.read(rows[part])
                bar.update(len(rows[part]))
        self._pixels = tf.identity(pixels)

    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> StoredPixels:
        rows = Rows(self._pixels, ByPass.of(positions))
        if keys is None or not self._augment:
            return StoredPixels(rows)
        return StoredPixels(
            rows, ByPass.of(draw_views(keys, self._contents[positions], self._size))
        )


class ResidentFeatures(ResidentFeed):
    def __init__(self, inputs: Inputs) -> None:
        self._count, self._views = len(inputs), inputs.views
        everyone = np.arange(len(inputs))
        keys = (np.full(len(inputs), view, np.uint64) for view in range(inputs.views))
        self._features = tf.identity(np.concatenate([inputs.read(everyone, key) for key in keys]))

    def planned(self, positions: np.ndarray, keys: np.ndarray | None) -> Rows:
        views = 0 if keys is None else (keys % np.uint64(self._views)).astype(np.int64)
        return Rows(self._features, ByPass.of(views * self._count + positions))
