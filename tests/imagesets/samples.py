"""Small files for the readers' tests, and ways to compare what is read."""

import io
import tarfile

import numpy as np
from PIL import Image

from filmfed.imagesets import DataSettings, load_dataset


def load(path=None, **settings):
    return load_dataset(DataSettings(data_path=path, **settings))


def noise(seed, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def write_images(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seed)).save(folder / name, "PNG")
    return folder


def pixels_of(split):
    return np.stack([np.asarray(split.source.image(row)) for row in split.rows])


def contents(dataset):
    """Everything that training would see, in a form that `==` compares."""
    return dataset.class_names, {
        name: (
            split.labels.tolist(),
            None if split.clients is None else split.clients.tolist(),
            pixels_of(split).tobytes(),
        )
        for name, split in dataset.splits.items()
    }


def tar_gz(members):
    """From names to contents. A `str` makes a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def example(**features):
    """A serialized tf.train.Example, from lists of bytes, floats or integers."""
    from filmfed.backend import tf

    record = tf.train.Example()
    for key, values in features.items():
        kind = {bytes: "bytes_list", float: "float_list"}.get(type(next(iter(values), 0)))
        getattr(record.features.feature[key], kind or "int64_list").value.extend(values)
    return record.SerializeToString()
