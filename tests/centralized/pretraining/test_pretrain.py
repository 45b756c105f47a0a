import csv
import dataclasses
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from filmfed.backend import tf
from filmfed.centralized import PretrainConfig, TrainConfig
from filmfed.centralized.pretraining.batches import Batches
from filmfed.centralized.pretraining.objectives import Contrastive
from filmfed.centralized.pretraining.public_images import public_images
from filmfed.centralized.pretraining.run import pretrain
from filmfed.centralized.pretraining.single_image import read_photo
from filmfed.centralized.pretraining.trainer import Pretrainer
from filmfed.devices.placement import HOST, Placement
from filmfed.errors import InputError
from filmfed.imagesets.dataset import ArrayImages, Dataset, Split
from filmfed.imagesets.loading import load_dataset
from filmfed.imagesets.settings import DataSettings
from filmfed.imagesets.vectors import ArrayVectors
from filmfed.models.backbones.backbone import Architecture, load_backbone
from filmfed.models.catalog import BackboneSettings
from tests.devices import fake_cards
from tests.specs import spec_of, task_of


def tiny(folder, **changes):
    settings = {"width": 4, "image_size": 8, "batch_size": 16, "num_images": 160, "epochs": 6}
    return PretrainConfig(output_dir=folder, **settings | {"learning_rate": 0.01} | changes)


def losses(folder):
    with open(f"{folder}/metrics.csv") as file:
        return [float(row["train_loss"]) for row in csv.DictReader(file)]


def weights(folder):
    return safetensors.numpy.load_file(f"{folder}/model.safetensors")


@pytest.fixture
def two_layers(monkeypatch):
    """Puts a network that traces in a moment in the place of the ResNet."""

    def network(_, layers, x):
        for names in (("conv1", "bn1"), ("conv2", "bn2")):
            x = tf.nn.relu(layers.conv_bn(x, names, 8, 3))
        return tf.reduce_mean(x, [1, 2])

    monkeypatch.setattr(Architecture, "__call__", network)


@pytest.fixture(scope="module")
def on_photo(tmp_path_factory):
    config = tiny(tmp_path_factory.mktemp("photo"))
    pretrain(config)
    return config


def test_contrastive_loss_falls_below_that_of_guessing(on_photo):
    first, *_, last = losses(on_photo.output_dir)
    assert last < min(first, np.log(2 * on_photo.batch_size - 1) - 0.05)


def test_the_run_folder_is_a_backbone_with_its_own_type_and_size(on_photo):
    backbone = load_backbone(BackboneSettings(restore_model_path=on_photo.output_dir))
    assert (backbone.architecture.model_type, backbone.image_size) == ("harm_rn18", 8)
    assert backbone.feature_shape == (32,)
    assert np.abs(backbone.weights()["bn1.running_var"] - 1).max() > 0.01


def test_a_finished_run_returns_its_result_without_training(on_photo, monkeypatch):
    monkeypatch.delattr(Pretrainer, "step")
    result = pretrain(on_photo)
    assert (result["updates"], result["privacy"]) == (60, None)


def test_an_interrupted_run_ends_with_the_same_weights(two_layers, tmp_path, monkeypatch):
    settings = {"batch_size": 4, "num_images": 28, "seconds_per_checkpoint": 0}
    pretrain(tiny(tmp_path / "whole", **settings))
    config = tiny(tmp_path / "cut", **settings)
    step, seen = Pretrainer.step, []

    def dying_once(self, index):
        seen.append(index)
        if seen == [0, 1]:
            raise KeyboardInterrupt
        return step(self, index)

    monkeypatch.setattr(Pretrainer, "step", dying_once)
    with pytest.raises(KeyboardInterrupt):
        pretrain(config)
    pretrain(config)
    assert seen == [0, 1, 1, 2]
    np.testing.assert_equal(weights(tmp_path / "cut"), weights(tmp_path / "whole"))


@pytest.fixture(scope="module")
def continued(on_photo, tmp_path_factory):
    folder, earlier = tmp_path_factory.mktemp("digits"), on_photo.output_dir
    settings = {"restore_model_path": earlier, "dataset_name": "digits", "epochs": 1}
    with mock.patch.object(Pretrainer, "_update", return_value=1.0):  # It ends where it starts.
        pretrain(tiny(folder, **settings))
    return folder


def test_a_continued_run_starts_from_the_earlier_network_and_projection(on_photo, continued):
    for name in ("conv1.weight", "projection.output.weight"):
        np.testing.assert_array_equal(weights(continued)[name], weights(on_photo.output_dir)[name])


def test_the_images_of_every_stage_are_refused_as_private_data(continued):
    settings = TrainConfig(restore_model_path=continued, adaptation="head", epsilon=1)
    digits = load_dataset(DataSettings(dataset_name="digits"))
    photo = Split.whole(ArrayImages(np.asarray(read_photo("china"))[None]), np.zeros(1, int))
    for private in (digits.train, photo):
        with pytest.raises(InputError, match="voids the guarantee"):
            task_of(settings, dataclasses.replace(digits, train=private))
    assert task_of(settings, dataclasses.replace(digits, train=digits.test)).extractor


def test_the_sheet_of_views_shows_pictures(on_photo):
    with Image.open(f"{on_photo.output_dir}/views.png") as sheet:
        assert np.asarray(sheet).std() > 10


def test_supervised_fine_tuning_learns_the_labels(two_layers, tmp_path):
    labels = np.arange(160) % 2
    shades = (
        np.random.default_rng(0).integers(100, size=(160, 8, 8, 3))
        + 150 * labels[:, None, None, None]
    )
    dataset = Dataset(Split.whole(ArrayImages(shades.astype(np.uint8)), labels), ("dark", "light"))
    pretrain(tiny(tmp_path / "first", num_images=16, epochs=1))
    config = tiny(tmp_path / "then", objective="supervised", restore_model_path=tmp_path / "first")
    # 0.199 is the least that labels smoothed by 0.1 allow.
    assert 0.198 < pretrain(config, dataset)["train"]["loss"] < 0.3


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"single_image": "china", "dataset_name": "digits"}, "not both"),
        ({"objective": "supervised"}, "needs labels"),
        ({"model_type": "dct"}, "no weights to learn"),
        ({"model_type": "hub"}, "frozen"),
        ({"dataset_name": "pass", "data_path": "."}, "has not prepared pass"),
        ({"model_type": "harm_rn81"}, "Did you mean harm_rn18"),
        ({"dataset_name": "digits", "num_images": 10**6}, "Cannot draw"),
    ],
)
def test_mistakes_are_refused_and_leave_no_folder(tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        pretrain(tiny(tmp_path / "run", **changes))
    assert not (tmp_path / "run").exists()


def test_feature_vectors_are_refused(two_layers, tmp_path):
    vectors = Split.whole(ArrayVectors(np.eye(4)), np.arange(4) % 2)
    with pytest.raises(InputError, match="needs images"):
        pretrain(tiny(tmp_path), Dataset(vectors, ("a", "b")))


def test_the_compiled_route_takes_one_device_and_sees_the_same_batches(
    two_layers, tmp_path, monkeypatch, capsys
):
    programs = fake_cards.compiled_programs(monkeypatch)
    monkeypatch.setattr(Placement, "detect", lambda _: Placement((HOST, "GPU:1"), xla=True))
    config = tiny(tmp_path, compile="always", epochs=1)
    assert pretrain(config)["compilations"] == 2
    assert "on CPU:0 with XLA." in capsys.readouterr().err
    # XLA would free a variable's buffer twice if the large program ran out of memory.
    assert [fake_cards.writes_variables(program) for program in programs] == [False, True]
    spec, seen = spec_of(config), []
    public = public_images(spec, 8, None)
    for placement in (Placement((HOST,)), Placement((HOST,), xla=True)):
        batches = Batches(public.images, public.split, Contrastive(1, 1, 2), 8, spec, placement)
        seen.append(np.array([batches.pixels(each) for each, _ in batches.read(range(9, 11))]))
    assert np.abs(seen[0] - seen[1]).mean() < 3 < np.abs(seen[0] - seen[1][:, ::-1]).mean() / 5


@pytest.mark.parametrize("error", fake_cards.OUT_OF_MEMORY)
def test_a_batch_that_does_not_fit_gets_one_message(two_layers, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Pretrainer, "_update", fail)
    with pytest.raises(InputError, match="Lower --batch_size"):
        pretrain(tiny(tmp_path, epochs=1))
