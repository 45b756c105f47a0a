"""A run never answers for other data than it was given."""

import glob
import os
import shutil

import numpy as np
import pytest

from filmfed import centralized, fl
from filmfed.errors import InputError
from filmfed.files import read_json, to_json
from filmfed.imagesets import from_arrays
from filmfed.imagesets.storage import content_hashes
from filmfed.training.identity import data_identity
from tests.centralized.small import config_of
from tests.fl import small
from tests.imagesets.samples import load, write_images

ARRAYS = small.vector_arrays()
ENGINES = {
    "federated": lambda folder, data, **flags: fl.train(
        small.config(folder, **{"total_rounds": 1, "output_dir": folder} | flags), data
    ),
    "centralized": lambda folder, data, **flags: centralized.train(
        config_of(folder, **{"epochs": 1, "epsilon": np.inf} | flags), data
    ),
}
each_engine = pytest.mark.parametrize("train", ENGINES.values(), ids=ENGINES)


def changed(name, value):
    """The data with the second entry of one array replaced."""
    values = ARRAYS[name].copy()
    values[1] = value
    return from_arrays(ARRAYS | {name: values})


@each_engine
def test_one_change_in_any_split_is_refused_by_name(train, tmp_path, capsys):
    first = train(tmp_path, from_arrays(ARRAYS))
    opening = "Data from arrays: 37 train, 30 validation, 30 test feature vectors; 3 classes"
    assert capsys.readouterr().err.startswith(opening)
    others = {
        "training examples": changed("x_train", 0),
        "training labels": changed("y_train", 0),
        "training clients": changed("client_train", "c0001"),
        "validation examples": changed("x_val", 0),
        "test examples": changed("x_test", 0),
        "test labels": changed("y_test", 0),
        "class names": from_arrays(ARRAYS | {"class_names": ["1", "0", "2"]}),
    }
    for name, other in others.items():
        with pytest.raises(InputError, match=f"its {name} changed"):
            train(tmp_path, other)
    assert train(tmp_path, from_arrays(ARRAYS))["test"] == first["test"]


@each_engine
def test_each_set_in_memory_has_a_default_folder_of_its_own(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = [from_arrays(ARRAYS), changed("y_test", 0)]
    losses = [train(None, data)["test"]["loss"] for data in sets]
    first, second = sorted(tmp_path.glob("runs/[!.]*"))
    assert losses[0] != losses[1] and second.name == f"{first.name}-2"
    shutil.rmtree(first)
    assert train(None, sets[1])["test"]["loss"] == losses[1] and not first.exists()


@each_engine
def test_a_folder_of_the_first_release_goes_on_with_one_hot_labels(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one_hot = ARRAYS | {name: np.eye(3)[ARRAYS[name]] for name in ("y_train", "y_val", "y_test")}
    first = train(None, from_arrays(one_hot, task="multi_label"))
    (path,) = tmp_path.glob("runs/*/config.json")
    config = read_json(path)
    del config["history"]
    config["format_version"] = 1
    for name in set(data_identity(from_arrays(ARRAYS))) - {"class_names"}:
        del config["resolved"][name]
    path.write_text(to_json(config))
    assert train(None, from_arrays(one_hot))["test"] == first["test"]
    assert glob.glob("*", root_dir="runs") == [path.parent.name]


@each_engine
def test_a_test_fraction_is_scored_and_not_trained_on(train, tmp_path):
    arrays = small.vector_arrays([3] * 20)
    dataset = from_arrays({name: x for name, x in arrays.items() if name.endswith("train")})
    test = train(tmp_path, dataset, test_fraction=0.3, binary_label="1")["test"]
    resolved = read_json(tmp_path / "config.json")["resolved"]
    assert resolved["class_names"] == ["1"]
    if train is ENGINES["federated"]:
        assert test["per_client"]["clients"] == 20 - resolved["population"] > 0
    else:
        assert test["loss"] > 0 and 30 < resolved["population"] < 55


def test_a_student_is_not_finished_for_other_public_data(tmp_path):
    settings = {"method": "pate", "num_teachers": 2, "teacher_steps": 1, "epsilon": np.inf}
    public = tmp_path / "public.npy"
    config = config_of(
        tmp_path / "run", centralized.ProbeConfig, public_data_path=public, **settings
    )
    np.save(public, ARRAYS["x_val"])
    centralized.probe(config, from_arrays(ARRAYS))
    np.save(public, ARRAYS["x_test"])
    with pytest.raises(InputError, match="its public examples changed"):
        centralized.probe(config, from_arrays(ARRAYS))


def test_files_are_known_by_content_and_read_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(content_hashes, "_FEWEST_CACHED", 0)
    photos = write_images(tmp_path / "photos", ["a/1.png", "a/2.png", "b/3.png", "b/4.png"])
    identity = data_identity(load(photos))
    assert data_identity(load(shutil.copytree(photos, tmp_path / "moved"))) == identity

    dataset = load(photos)
    dataset.train.source.encoded = None  # Reading a file would now fail.
    assert data_identity(dataset) == identity

    status = os.stat(photos / "a/2.png")
    shutil.copyfile(photos / "b/3.png", photos / "a/2.png")
    os.utime(photos / "a/2.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.stat(photos / "a/2.png").st_size == status.st_size
    assert data_identity(load(photos))["training_examples"] != identity["training_examples"]
