import os
import sys
from pathlib import Path

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.imagesets.loading import load_unlabelled
from filmfed.imagesets.readers.tfds import sets
from filmfed.imagesets.readers.tfds.library import default_root, import_tfds
from filmfed.imagesets.readers.tfds.sets import label_of
from filmfed.imagesets.readers.tfds.tasks import TASKS
from filmfed.imagesets.readers.tfds.vtab_groups import VTAB_GROUPS
from filmfed.imagesets.storage.tfrecords import Record
from tests.imagesets.samples import load, noise, pixels_of

tfds = import_tfds()


@pytest.fixture(autouse=True)
def no_cloud_and_no_download(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("TensorFlow Datasets tried to reach the network.")

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "exists", refuse)
    monkeypatch.setattr(tfds.download.DownloadManager, "_download", refuse)


def builder_of(name):
    builder, _, config = TASKS[name].builder.partition("/")
    return tfds.builder_cls(builder)(data_dir=str(default_root()), config=config or None)


def blank(feature):
    if isinstance(feature, tfds.features.Sequence):
        return []
    if isinstance(feature, tfds.features.FeaturesDict):
        return {key: blank(part) for key, part in feature.items()}
    if isinstance(feature, tfds.features.BBoxFeature):
        return tfds.features.BBox(0.0, 0.0, 1.0, 1.0)
    if isinstance(feature, tfds.features.Text):
        return ""
    return np.zeros([side or 4 for side in feature.shape], feature.np_dtype)[()]


def serialized(features, **values):
    """A record as the real builder would write it."""
    if "objects" in values:
        template = blank(features["objects"].feature)
        values["objects"] = [template | given for given in values["objects"]]
    return features.serialize_example(blank(features) | values)


def write_prepared(name, **splits):
    """Two shards a split, with TFDS's own metadata."""
    builder, infos = builder_of(name), []
    folder, features = Path(builder.data_dir), builder.info.features
    folder.mkdir(parents=True)
    template = tfds.core.ShardedFileTemplate(
        data_dir=folder, dataset_name=builder.name, filetype_suffix="tfrecord"
    )
    for split, examples in splits.items():
        shards = examples[: len(examples) // 2], examples[len(examples) // 2 :]
        for number, shard in enumerate(shards):
            path = folder / f"{builder.name}-{split}.tfrecord-0000{number}-of-00002"
            with tf.io.TFRecordWriter(str(path)) as writer:
                for values in shard:
                    writer.write(serialized(features, **values))
        infos.append(
            tfds.core.SplitInfo(split, list(map(len, shards)), 0, template.replace(split=split))
        )
    builder.info.set_splits(tfds.core.SplitDict(infos))
    builder.info.write_to_directory(folder)
    return folder


def clevr(*depths):
    return {"objects": [{"pixel_coords": [1.0, 2.0, depth]} for depth in depths]}


def kitti(*objects):
    return {"objects": [{"type": kind, "location": [1.0, 2.0, z]} for kind, z in objects]}


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("vtab_clevr_count", [(clevr(*[9.0] * count), count - 3) for count in (3, 6, 10)]),
        (
            "vtab_clevr_distance",
            [(clevr(12.0, z), y) for z, y in [(7, 0), (8, 0), (8.1, 1), (9.5, 3), (10.1, 5)]],
        ),
        (
            "vtab_kitti",
            [
                (kitti((0, 8.0), (1, 30.0)), 0),
                (kitti((3, 2.0), (2, 20.0)), 1),
                (kitti((1, 20.5)), 2),
                (kitti((3, 5.0), (7, 9.0)), 3),
                (kitti(), 3),
            ],
        ),
        ("vtab_dsprites_location", [({"label_x_position": x}, y) for x, y in [(1, 0), (31, 15)]]),
        (
            "vtab_dsprites_orientation",
            [({"label_orientation": x}, y) for x, y in [(2, 0), (3, 1), (5, 2), (39, 15)]],
        ),
        ("vtab_smallnorb_azimuth", [({"label_azimuth": 17, "label_elevation": 8}, 17)]),
        ("vtab_smallnorb_elevation", [({"label_azimuth": 17, "label_elevation": 8}, 8)]),
    ],
)
def test_label_rules_on_records_of_the_real_builders(name, cases):
    features = builder_of(name).info.features
    records = [Record(serialized(features, **values), name) for values, _ in cases]
    assert [label_of(TASKS[name], record) for record in records] == [label for _, label in cases]


def test_the_19_tasks_have_the_benchmarks_class_counts():
    assert {name for name in TASKS if name.startswith("vtab_")} == set(VTAB_GROUPS)
    counts = [
        TASKS[name].num_classes or builder_of(name).info.features[TASKS[name].label].num_classes
        for name in VTAB_GROUPS
    ]
    assert counts == [102, 100, 47, 102, 37, 397, 10, 10, 45, 2, 5, 8, 6, 16, 16, 18, 9, 6, 4]


def cifar100():
    examples = [
        {"image": noise(i, (32, 32, 3)), "label": i, "coarse_label": i // 5} for i in range(14)
    ]
    return write_prepared("cifar100", train=examples[:10], test=examples[10:])


def test_shards_read_as_tfds_reads_them():
    folder = cifar100()
    dataset, theirs = load(dataset_name="vtab_cifar100"), tfds.builder_from_directory(folder)
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    assert dataset.num_classes == 100
    for name, part in {"train": "train[:9]", "validation": "train[9:]", "test": "test"}.items():
        expected = tfds.as_numpy(theirs.as_dataset(part, batch_size=-1, read_config=in_order))
        np.testing.assert_array_equal(pixels_of(dataset.splits[name]), expected["image"])
        np.testing.assert_array_equal(dataset.splits[name].labels, expected["label"])
        np.testing.assert_array_equal(dataset.splits[name].coarse_labels, expected["coarse_label"])


def test_a_set_is_found_from_any_level_and_must_be_the_one_named():
    folder = cifar100()
    for path in (folder, folder.parent, folder.parent.parent):
        assert len(load(path, dataset_name="cifar100").train) == 10
    assert len(load(folder).train) == 10
    with pytest.raises(InputError, match="holds cifar100, not cifar10"):
        load(folder, dataset_name="cifar10")


@pytest.mark.parametrize(("size", "message"), [(0, "5 of its 10"), (500, "00000.* is cut short")])
def test_a_damaged_shard_is_refused(size, message):
    os.truncate(min(cifar100().glob("*-train.*")), size)
    with pytest.raises(InputError, match=message):
        load(dataset_name="cifar100")


def test_dsprites_is_split_80_10_10_and_brightened():
    sprite = noise(0, (64, 64, 1)) % 2
    examples = [{"image": sprite, "label_x_position": 2 * i} for i in range(10)]
    write_prepared("vtab_dsprites_location", train=examples)
    dataset = load(dataset_name="vtab_dsprites_location")
    assert [split.labels.tolist() for split in dataset.splits.values()] == [[*range(8)], [8], [9]]
    np.testing.assert_array_equal(pixels_of(dataset.test)[0], np.tile(sprite * 255, 3))
    assert not load(dataset_name="vtab_dsprites_orientation").train.labels.any()


def test_pass_serves_only_without_labels():
    write_prepared("pass", train=[{"image": noise(seed)} for seed in range(3)])
    source, rows = load_unlabelled("pass", "test")
    np.testing.assert_array_equal(source.image(rows[2]), noise(2))
    with pytest.raises(InputError, match="no labels"):
        load(dataset_name="pass")


def test_the_few_shot_papers_splits(monkeypatch):
    monkeypatch.setattr(sets, "PAPER_EXAMPLES", 3)
    images = [{"image": noise(0, (64, 64, 3)), "label": label} for label in range(10)]
    write_prepared("vtab_eurosat", train=images)
    dataset = load(dataset_name="vtab_eurosat", paper_splits=True)
    assert [split.labels.tolist() for split in dataset.splits.values()] == [
        [0, 1, 2],
        [*range(3, 10)],
    ]
    cifar100()
    dataset = load(dataset_name="vtab_cifar100", paper_splits=True)
    assert list(map(len, dataset.splits.values())) == [3, 4] and dataset.draws


def test_a_missing_set_is_prepared_only_on_request(monkeypatch):
    def prepare(self, download_config):
        assert not download_config.try_download_gcs
        cifar100()

    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", prepare)
    with pytest.raises(InputError, match="Add --download"):
        load(dataset_name="cifar100")
    assert len(load(dataset_name="cifar100", download=True).test) == 4


@pytest.mark.parametrize(
    ("name", "failure", "kind", "message"),
    [
        ("svhn", ConnectionError("no route"), InputError, "no route.*--data_path"),
        ("svhn", OSError("Not enough disk space."), OSError, "No space left"),
        ("vtab_resisc45", None, InputError, "manual download into .* lacks NWPU-RESISC45/"),
        ("vtab_kitti", None, InputError, "needs OpenCV"),
    ],
)
def test_a_failed_preparation_gives_its_cause(monkeypatch, name, failure, kind, message):
    def prepare(self, download_config):
        raise failure

    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", prepare)
    with pytest.raises(kind, match=message):
        load(dataset_name=name, download=True)
