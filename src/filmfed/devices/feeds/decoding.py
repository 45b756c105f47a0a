"""Decodes images to the one shape in which a device or the disk keeps them."""

import shutil

import numpy as np

from filmfed.devices.feeds.row_cache import RowCache
from filmfed.files import cache_directory, digest
from filmfed.imagesets.dataset import ArrayImages, Images
from filmfed.imagesets.pixels import content_key, resized
from filmfed.threads import core_count, map_ahead

_MOST_THREADS = 16
_KEY_BYTES = 4


class Decoder:
    """Decodes images to one `shape`: their own if they share a small one, or else side × side."""

    def __init__(self, images: Images, side: int) -> None:
        self._images, self._side = images, side
        self._copy: RowCache | None = None
        width, height = images.common_size or (side, side)
        self._resizes = not images.common_size or width * height > side * side
        self.shape = (side, side, 3) if self._resizes else (height, width, 3)
        self.bytes_each = int(np.prod(self.shape))

    def keep_a_copy_on_disk(self, count: int) -> None:
        """Caches decoded images from now on, if `count` of them take under half the free space."""
        if isinstance(self._images, ArrayImages) and not self._resizes:
            return
        key = digest(self._images.cache_key, self.shape)
        size = _KEY_BYTES + self.bytes_each
        copy = RowCache(cache_directory("pixels") / f"{key}.v1", (size,), np.uint8)
        if count * size < copy.bytes_on_disk() + shutil.disk_usage(copy.path).free / 2:
            self._copy = copy

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns these rows' images as uint8 [rows, *shape], and the content key of each."""
        distinct, places = np.unique(rows, return_inverse=True)
        if self._copy:
            records, is_whole = self._copy.look_up(distinct)
            if not is_whole.all():
                records[~is_whole] = self._decoded(distinct[~is_whole])
                self._copy.write(distinct[~is_whole], records[~is_whole])
        else:
            records = self._decoded(distinct)
        pixels = records[places, _KEY_BYTES:].reshape(-1, *self.shape)
        return pixels, records[places, :_KEY_BYTES].view("<u4")[:, 0]

    def _decoded(self, rows: np.ndarray) -> np.ndarray:
        """A record is an image's content key, and then its pixels."""
        records = np.empty((len(rows), _KEY_BYTES + self.bytes_each), np.uint8)

        def decode(index: int) -> None:
            image = self._images.image(int(rows[index]))
            pixels = resized(image, self._side) if self._resizes else np.asarray(image)
            records[index, :_KEY_BYTES].view("<u4")[0] = content_key(image)
            records[index, _KEY_BYTES:] = pixels.ravel()

        threads = min(core_count(), _MOST_THREADS) if self._resizes else 0
        for _ in map_ahead(decode, range(len(rows)), threads):
            pass
        return records
