"""The images that `pretrain` learns from."""

import dataclasses
from pathlib import Path

import numpy as np

from filmfed.centralized.pretraining.single_image import Crops, read_photo
from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages, Dataset, Images, Split
from filmfed.imagesets.few_shot import draw_examples
from filmfed.imagesets.loading import load_dataset, load_unlabelled
from filmfed.imagesets.overlap import Sketch
from filmfed.imagesets.readers.tfds import sets as tfds_sets
from filmfed.imagesets.readers.tfds.tasks import TASKS
from filmfed.keys import generator
from filmfed.spec.run import PretrainSpec

_DEFAULT_CROPS = 50_000


@dataclasses.dataclass(frozen=True)
class PublicImages:
    """Some rows of `images`, whose labels are all 0 unless there are `class_names`.

    Attributes:
      name: What reports call them.
      images: The source of `split`.
      split: What to train on.
      originals: What the rows were made from, which must not turn up in private data.
      class_names: Empty without labels.
    """

    name: str
    images: Images
    split: Split
    originals: Split
    class_names: tuple[str, ...] = ()

    def sketch(self) -> Sketch:
        """Returns the sketch of the originals, by which private data is checked for overlap."""
        return Sketch.of(self.originals.source, self.originals.rows)


def public_images(spec: PretrainSpec, size: int, dataset: Dataset | None) -> PublicImages:
    """Returns the images that the spec names, or those of `dataset`. Crops have this `size`."""
    data = spec.data
    if dataset is None and data.photo:
        if spec.objective.objective == "supervised":
            raise InputError("--objective=supervised needs labels: --data_path or --dataset_name.")
        photo = read_photo(data.photo)
        crops = Crops(photo, data.num_images or _DEFAULT_CROPS, size, spec.seed)
        split = Split.whole(crops, np.zeros(len(crops), np.int64))
        original = Split.whole(ArrayImages(np.asarray(photo)[None]), np.zeros(1, np.int64))
        return PublicImages(Path(data.photo).stem, crops, split, original)

    split, class_names = _training_split(spec, dataset)
    if not isinstance(split.source, Images):
        raise InputError("`pretrain` needs images, and this data holds feature vectors.")
    if len(split) < 2:
        raise InputError("The data has one image. Pass it as --single_image.")
    keys = generator(spec.seed, "examples").permutation(len(split))
    drawn = draw_examples(split, data.num_images or len(split), keys)
    name = data.dataset_name or Path(data.data_path or "data").stem
    return PublicImages(name, split.source, drawn, drawn, class_names)


def _training_split(spec: PretrainSpec, dataset: Dataset | None) -> tuple[Split, tuple[str, ...]]:
    data = spec.data
    if spec.objective.objective == "supervised":
        dataset = dataset or load_dataset(data)
        if dataset.multi_label:
            raise InputError("--objective=supervised needs one label per image.")
        return dataset.train, dataset.class_names
    task = TASKS.get(data.dataset_name or "")
    if dataset is None and not data.dataset_name:
        source, rows = load_unlabelled(
            str(data.data_path), download=data.download, pixel_max=data.pixel_max
        )
    elif dataset is None and task and task.label is None:
        folder = Path(data.data_path).expanduser() if data.data_path else None
        source, rows = tfds_sets.read_unlabelled(folder, data, "train")
    else:
        train = (dataset or load_dataset(data)).train
        source, rows = train.source, train.rows
    return Split(source, rows, np.zeros(len(rows), np.int64)), ()
