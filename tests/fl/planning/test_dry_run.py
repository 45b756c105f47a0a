"""A dry run foretells the run, and leaves no trace of one."""

import dataclasses

import pytest

from filmfed import InputError, fl
from filmfed.flags import launcher
from filmfed.imagesets import from_arrays
from filmfed.privacy import Guarantee
from tests.fl import small


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "recipe",
    [
        {"mechanism": "blt", "client_rule": "scaffold"},
        {"mechanism": "distributed"},
        {"closed_form_start": 0.5},
    ],
)
def test_it_states_what_the_run_will_and_what_its_extension_will(tmp_path, recipe):
    folder = tmp_path / "runs" / "run"
    config = small.config(folder, epsilon=4, accountant="rdp", **recipe)
    for rounds, left, epsilon in ((3, 3, 4), (5, 2, 6)):
        config = dataclasses.replace(config, total_rounds=rounds, epsilon=epsilon)
        before = contents(tmp_path)
        forecast = fl.dry_run(config, small.vectors())
        assert contents(tmp_path) == before and folder.parent.exists() == (rounds == 5)
        result = fl.train(config, small.vectors())
        stated = Guarantee.from_dict(result["privacy"])
        assert dataclasses.replace(forecast.privacy, notes=stated.notes) == stated
        assert forecast.account.epsilon == result["account"]["epsilon"]
        assert forecast.rounds_left == left and forecast.seconds_per_round > 0
        assert forecast.bytes_up_per_client == result["communication"]["bytes_up_per_client"]
    assert forecast.noise_state_bytes == (2 * 8 * 21 if "client_rule" in recipe else 0)
    with pytest.raises(InputError, match="--seed was 0"):
        fl.dry_run(dataclasses.replace(config, seed=1), small.vectors())


def test_it_caches_only_a_sample_of_the_features(tmp_path):
    dataset = from_arrays(small.image_arrays([2] * 50))
    options = {"clients_per_round": 2, "physical_batch_size": 4, "augment": True, "cached_views": 2}
    config = small.config(tmp_path, seed=41, **small.TINY_RESNET, **options)
    forecast = fl.dry_run(config, dataset)
    assert 200 < forecast.images_to_cache < 2 * 100 + 60 and forecast.caching_seconds > 0
    assert forecast.cache_bytes == 4 * 8 * forecast.images_to_cache
    fl.train(config, dataset)
    assert fl.dry_run(config, dataset).images_to_cache == 0


def test_the_command_prints_the_plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = (
        "fl-train --dataset_name=digits --partition=iid --num_clients=50 --random_weights "
        "--width=4 --image_size=8 --adaptation=head --algorithm=closed_form --epsilon=2 --dry_run"
    )
    assert launcher.run(line.split()) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("50 clients", "Memory:", "Time:", "ε = 2 at"))
    assert not list(tmp_path.iterdir())
