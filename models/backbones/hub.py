"""Any TensorFlow Hub handle or SavedModel as a frozen extractor."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.files import cache_directory, digest, digest_files
from filmfed.models.adaptation import Adapters
from filmfed.models.catalog import HUB
from filmfed.models.extractor import Extractor
from filmfed.models.purity import made_up_images, mixes_examples

_DEFAULT_IMAGE_SIZE = 224
_FEATURE_OUTPUTS = ("final_avg_pool", "feature_vector", "features", "default")  # SimCLRv2's first.


class HubExtractor(Extractor):
    """A SavedModel from images, with pixels from 0 to 1, to features.

    `handle` is a TensorFlow Hub handle or a folder. A model is refused if one image's features
    depend on other images.
    """

    model_type = HUB

    def __init__(self, handle: str, image_size: int | None) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It imports the deprecated pkg_resources.
            tensorflow_hub = import_extra("tensorflow_hub", "hub", "--model_type=hub")
        self._handle = handle
        self.image_size = image_size or _DEFAULT_IMAGE_SIZE
        os.environ.setdefault("TFHUB_CACHE_DIR", str(cache_directory("hub")))
        try:
            self._folder = Path(tensorflow_hub.resolve(os.path.expanduser(handle)))
            self.model = tensorflow_hub.load(str(self._folder))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise InputError(
                f"Cannot load {handle} as a SavedModel: {str(error).splitlines()[0]} Fetch and "
                "unpack it, and pass its folder as --restore_model_path."
            ) from None
        self._call, self.feature_shape = self._find_call()
        self._refuse_coupling()

    def _find_call(self) -> tuple[Callable[[tf.Tensor], Any], tuple[int, ...]]:
        """SavedModels have no common convention, so this tries each on one image."""
        calls: list[Callable[[tf.Tensor], Any]] = []
        if callable(self.model):
            calls += [self.model, functools.partial(self.model, trainable=False)]
        signatures = getattr(self.model, "signatures", {})
        calls += [signatures[key] for key in ("default", "serving_default") if key in signatures]
        size = self.image_size
        for call in calls:
            try:
                output = call(tf.zeros([1, size, size, 3]))
            except (TypeError, ValueError, tf.errors.OpError):
                continue
            return call, tuple(self._select(output).shape[1:])
        raise InputError(
            f"{self._handle} does not take float images of {size} px. Set --image_size to its own."
        )

    def _refuse_coupling(self) -> None:
        images = made_up_images(self.image_size)

        def results(batch: Sequence[int]) -> tf.Tensor:
            return self.features(tf.gather(images, list(batch)), {})

        # A model that takes only one image at a time has no batch to depend on.
        if mixes_examples(results, may_take_one=True):
            raise InputError(
                f"What {self._handle} makes of one image depends on the rest of its batch or on "
                "earlier calls, which would void the guarantee. Export it in inference mode, with "
                "frozen batch statistics and no dropout."
            )

    def _select(self, output: Any) -> tf.Tensor:
        if not isinstance(output, Mapping):
            return output
        keys = list(output) if len(output) == 1 else [k for k in _FEATURE_OUTPUTS if k in output]
        if not keys:
            raise InputError(
                f"{self._handle} has the outputs {', '.join(output)}. "
                f"Name its features one of {', '.join(_FEATURE_OUTPUTS)}."
            )
        return output[keys[0]]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the image size and the model's files."""
        files = sorted(path for path in self._folder.resolve().rglob("*") if path.is_file())
        return digest(self.image_size, digest_files(files))

    def trackables(self) -> list[object]:
        """Returns the loaded model, in a list."""
        return [self.model]

    def features(
        self,
        images: tf.Tensor,
        adapted: Mapping[str, tf.Tensor],
        adapters: Adapters | None = None,
    ) -> tf.Tensor:
        """Returns the model's features. It is frozen, so `adapted` and `adapters` are ignored."""
        output = self._select(self._call(tf.cast(images, tf.float32) / 255))
        return tf.reshape(tf.cast(output, tf.float32), [-1, *self.feature_shape])

    def replica(self) -> "HubExtractor":
        """Returns the model, loaded again on the current device."""
        return HubExtractor(self._handle, self.image_size)
