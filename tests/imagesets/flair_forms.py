"""Writers of FLAIR's forms.

`generate_raw` makes up a set in the layout of the download. Each writer in `FORMS` takes such a
folder and a new one, and returns what to pass as `data_path`.
"""

import collections
import json
import shutil

import h5py
import numpy as np
from PIL import Image

from filmfed.imagesets.readers.flair.index import COARSE_LABELS
from tests.imagesets.samples import example

LABELS_FILE = "labels_and_metadata.json"
KEYS = ("labels", "fine_grained_labels")


def generate_raw(folder, users=9, side=16, seed=0):
    """Users are interleaved in the file, and neither they nor their images come in sorted order."""
    rng = np.random.default_rng(seed)
    (folder / "small_images").mkdir(parents=True)
    owners = rng.permutation(np.repeat(np.arange(users), rng.integers(1, 5, users)))
    entries = []
    for owner, image_id in zip(owners, rng.permutation(len(owners)) + 995, strict=True):
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "small_images" / f"{image_id}.jpg")
        labels = sorted(rng.choice(COARSE_LABELS[2:9], rng.integers(4), replace=False).tolist())
        entries.append(
            {
                "user_id": f"{7 ** (owner % 5) + owner}@N{owner:02}",
                "image_id": str(image_id),
                "labels": labels,
                "fine_grained_labels": [f"{name}_{rng.integers(3)}" for name in labels],
                "partition": ("train", "val", "train", "test")[owner % 4],
            }
        )
    (folder / LABELS_FILE).write_text(json.dumps(entries))
    return folder


def entries_of(raw):
    return json.loads((raw / LABELS_FILE).read_text())


def image_path(raw, entry):
    return raw / "small_images" / f"{entry['image_id']}.jpg"


def _by_user(raw):
    users = collections.defaultdict(list)
    for entry in entries_of(raw):
        users[f"{entry['partition']}/{entry['user_id']}"].append(entry)
    return users.items()


def _counts(raw, key):
    return collections.Counter(name for entry in entries_of(raw) for name in entry[key])


def _mappings(raw):
    return {key: {name: i for i, name in enumerate(sorted(_counts(raw, key)))} for key in KEYS}


def write_raw(raw, folder):
    return shutil.copytree(raw, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)


def write_tfrecords(raw, folder):
    from filmfed.backend import tf

    mappings = _mappings(raw)
    for user, entries in _by_user(raw):
        (folder / user).parent.mkdir(parents=True, exist_ok=True)
        with tf.io.TFRecordWriter(f"{folder / user}.tfrecords") as writer:
            for entry in entries:
                features = {key: [mappings[key][name] for name in entry[key]] for key in KEYS}
                features["image/encoded_jpeg"] = [image_path(raw, entry).read_bytes()]
                writer.write(example(**features))
    (folder / "label_to_index.json").write_text(json.dumps(mappings))
    return folder


def _write_hdf5(raw, folder, metadata, label_arrays):
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "flair.hdf5", "w") as file:
        for name, value in metadata.items():
            file[f"metadata/{name}"] = json.dumps(value)
        for user, entries in _by_user(raw):
            images = [Image.open(image_path(raw, entry)).convert("RGB") for entry in entries]
            file[f"{user}/images"] = np.stack(images)
            file[f"{user}/image_ids"] = np.array([entry["image_id"] for entry in entries], "S")
            for key in KEYS:
                for suffix, values in label_arrays(key, [entry[key] for entry in entries]).items():
                    file[f"{user}/{key}{suffix}"] = values
    return folder / "flair.hdf5"


def write_apple_hdf5(raw, folder):
    def joined(key, labels):
        return {"": np.array(["|".join(names) for names in labels], "S")}

    counters = {f"{key[:-1]}_counter": _counts(raw, key) for key in KEYS}
    return _write_hdf5(raw, folder, counters, joined)


def write_pfl_hdf5(raw, folder):
    mappings = _mappings(raw)

    def coordinates(key, labels):
        pairs = [(row, mappings[key][name]) for row, names in enumerate(labels) for name in names]
        rows, columns = np.array(pairs, np.uint16).reshape(-1, 2).T
        return {"_row": rows, "_col": columns}

    metadata = {f"{key[:-1]}_mapping": mappings[key] for key in KEYS}
    return _write_hdf5(raw, folder, metadata, coordinates)


def write_ungrouped_hdf5(raw, folder):
    """As pfl's script does with --not_group_data_by_user. Its "mappings" then hold counts."""
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "flair.hdf5", "w") as file:
        for key in KEYS:
            file[f"metadata/{key[:-1]}_mapping"] = json.dumps(_counts(raw, key))
        for entry in entries_of(raw):
            group = file.create_group(f"{entry['partition']}/{entry['image_id']}")
            group["image"] = np.asarray(Image.open(image_path(raw, entry)))
            group["user_id"] = entry["user_id"]
            for key in KEYS:
                group[key] = "|".join(entry[key])
    return folder / "flair.hdf5"


FORMS = {
    "raw": write_raw,
    "tfrecords": write_tfrecords,
    "apple_hdf5": write_apple_hdf5,
    "pfl_hdf5": write_pfl_hdf5,
}
