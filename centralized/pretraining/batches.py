"""Shuffled batches of views. Each is a function of its number, so a resumed run repeats it."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.centralized.pretraining import device_views, views
from filmfed.centralized.pretraining.objectives import Objective
from filmfed.devices.feeds.decoding import Decoder
from filmfed.devices.feeds.feed import feed_of
from filmfed.devices.feeds.inputs import ImageInputs
from filmfed.devices.feeds.stored import gathered
from filmfed.devices.placement import Placement
from filmfed.imagesets.dataset import Images, Split
from filmfed.keys import generator
from filmfed.spec.run import PretrainSpec
from filmfed.threads import core_count, map_ahead

_LARGEST_STORED_SCALE = 2  # Of a view's side, which leaves a small crop some detail.


class Batches:
    """The batches of a run, as views of `size` pixels of the images in `split`.

    Pillow makes the views, or under XLA the compiled step does, from images on the device.

    Attributes:
      size: The images in a batch.
      per_epoch: The batches in an epoch.
      count: The batches in the whole run.
    """

    def __init__(
        self,
        images: Images,
        split: Split,
        objective: Objective,
        size: int,
        spec: PretrainSpec,
        placement: Placement,
    ) -> None:
        self._images, self._split, self._objective = images, split, objective
        self._image_size, self._seed = size, spec.seed
        self.size = min(spec.objective.batch_size, len(split))
        self.per_epoch = len(split) // self.size
        self.count = spec.objective.epochs * self.per_epoch
        self._order = functools.lru_cache(2)(
            lambda epoch: generator(spec.seed, "order", epoch).permutation(len(split))
        )
        side = max(size, min(_LARGEST_STORED_SCALE * size, *images.image(split.rows[0]).size))
        self._stored_size = Decoder(images, side).shape[1::-1]
        stored = ImageInputs(split, images, side, augment=False)
        self._feed = feed_of(stored, placement) if placement.xla else None

    def read(self, numbers: range) -> Iterator[tuple[Any, np.ndarray]]:
        """Returns an iterator over the numbered batches: the inputs for `pixels`, and labels."""
        positions = np.stack([self._positions(number) for number in numbers])
        labels = self._split.labels[positions].astype(np.int32)
        if self._feed:
            stored = (batch.pixels for batch in self._feed.passes(positions, None))
            inputs: Iterator[Any] = zip(stored, map_ahead(self._draw, numbers, 1), strict=True)
        else:
            inputs = map_ahead(self._render, numbers, max(1, core_count() // 2))
        return zip(inputs, labels, strict=True)

    def pixels(self, inputs: Any) -> tf.Tensor:
        """Returns a batch's views, [views, size, size, 3] from 0 to 255, image by image."""
        if not self._feed:
            return tf.cast(inputs, tf.float32)
        stored, drawn = inputs
        views_each = drawn.blur.shape[0] // self.size
        repeated = tf.gather(gathered(stored), np.arange(self.size).repeat(views_each))
        return device_views.rendered(repeated, drawn, self._image_size)

    def _positions(self, number: int) -> np.ndarray:
        epoch, index = divmod(number, self.per_epoch)
        return self._order(epoch)[index * self.size : (index + 1) * self.size]

    def _render(self, number: int) -> np.ndarray:
        rng, size = generator(self._seed, "views", number), self._image_size
        images = map(self._images.image, self._split.rows[self._positions(number)].tolist())
        return np.stack(
            [
                np.asarray(views.rendered(image, view, size))
                for image in images
                for view in self._objective.views(image.size, size, rng)
            ]
        )

    def _draw(self, number: int) -> views.View:
        rng = generator(self._seed, "views", number)
        drawn = [
            view
            for _ in range(self.size)
            for view in self._objective.views(self._stored_size, self._image_size, rng)
        ]
        return views.View(*(np.array(column, np.float32) for column in zip(*drawn, strict=True)))
