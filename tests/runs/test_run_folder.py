import errno
import json
import math
import os
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from filmfed import InputError
from filmfed.centralized import TrainConfig
from filmfed.files import to_json
from filmfed.fl import FederatedConfig, FederatedSweepConfig
from filmfed.runs.checkpoints import load_arrays, save_arrays
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.run_folder import locked_folder
from filmfed.runs.settings import FolderSettings
from filmfed.spec.grid import grid_points
from filmfed.spec.request import Request
from filmfed.training.grid import request_at
from filmfed.training.loop import run_steps
from filmfed.training.opening import open_run

NO_DATA = DataFacts(is_public=True, keys=())
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=30)


class Counter:
    def __init__(self, on_step=lambda index: None):
        self.total, self.on_step = 0, on_step

    def step(self, index):
        self.on_step(index)
        self.total += index
        return {"total": self.total}

    def state(self):
        return {"total": np.array(self.total)}, {}

    def restore(self, checkpoint):
        self.total = int(checkpoint.arrays["total"])


def count_to_five(folder, counter=None, interval=0):
    settings = FolderSettings(seconds_per_checkpoint=interval)
    with locked_folder(folder, "count", settings, {}, None) as run:
        run.begin(run.next_config({}, NO_DATA))
        rows = run_steps(run, counter or Counter(), 5, "step")
        return [row["total"] for row in rows], run.ledger.segments(5)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_step_under_way(tmp_path, stop):
    with pytest.raises(KeyboardInterrupt):
        count_to_five(
            tmp_path, Counter(lambda index: index == 2 and os.kill(os.getpid(), stop)), 99
        )
    ran = []
    assert count_to_five(tmp_path, Counter(ran.append)) == ([0, 1, 3, 6, 10], [5])
    assert ran == [3, 4]


@pytest.mark.parametrize("failing_write", range(12))
def test_a_full_disk_at_any_write_loses_nothing_and_charges_nothing_twice(
    tmp_path, monkeypatch, failing_write
):
    writes = iter(range(100))

    def sync(_):
        if next(writes) >= failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", sync)
        count_to_five(tmp_path)
    assert count_to_five(tmp_path) == ([0, 1, 3, 6, 10], [5])
    assert not list(tmp_path.rglob("*.partial"))


def test_steps_whose_checkpoints_are_gone_stay_charged(tmp_path):
    count_to_five(tmp_path)
    for path in (tmp_path / "checkpoints").iterdir():
        path.unlink()
    assert count_to_five(tmp_path) == ([0, 1, 3, 6, 10], [5, 5])


def test_a_folder_refuses_other_settings_commands_processes_and_newer_formats(tmp_path):
    first = Request("fl-train", FederatedConfig(epsilon=1, output_dir=tmp_path))

    def refused(message, request=first):
        with pytest.raises(InputError, match=message), open_run(request):
            pass

    with open_run(first) as (run, _):
        run.begin(run.next_config(first.recorded(), NO_DATA))
        refused("Another process")
    refused("--seed was 0 and is now 1", first.changed(seed=1))
    refused("--noise_seed was False and is now True", first.changed(noise_seed=1))
    refused("a run of `fl-train`", Request("train", TrainConfig(epsilon=1, output_dir=tmp_path)))
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    refused("newer filmfed")


@SEEDED
@given(
    st.dictionaries(
        st.text("ab./", min_size=1),
        np_st.arrays(
            st.sampled_from(["f4", "f8", "i8", "?"]), np_st.array_shapes(min_dims=0, min_side=0)
        ),
    )
)
def test_checkpoints_round_trip(tmp_path_factory, arrays):
    path = tmp_path_factory.mktemp("arrays") / "file"
    save_arrays(path, arrays, [{"a": 1.5}])
    loaded, notes = load_arrays(path)
    assert notes == [{"a": 1.5}]
    assert sorted(loaded) == sorted(arrays)
    for name, value in arrays.items():
        np.testing.assert_array_equal(loaded[name], value, strict=True)


@SEEDED
@given(
    st.builds(
        FederatedConfig,
        epsilon=st.just(math.inf) | st.floats(1e-3, 100),
        data_path=st.none() | st.just("inf") | st.text(),
        client_learning_rate=st.floats(0, 10),
        augment=st.booleans(),
    )
)
def test_configs_round_trip(config):
    assert FederatedConfig.from_recorded(json.loads(to_json(config.recorded()))) == config


def test_the_noise_seed_is_never_recorded_or_shared_by_the_runs_of_a_grid(tmp_path):
    config = FederatedSweepConfig(noise_seed=987654, noise_multiplier=1)
    assert "987654" not in to_json(config.recorded()) + repr(config)
    points = grid_points(["epsilon=1,inf", "data_path=../a"], FederatedConfig)
    sweep = Request("fl-sweep", config)
    first, second = (request_at(sweep, point, tmp_path).config for point in points)
    assert (first.epsilon, second.epsilon, first.noise_multiplier) == (1, math.inf, None)
    assert first.noise_seed != second.noise_seed
    assert os.path.dirname(first.output_dir) == str(tmp_path)
    with pytest.raises(InputError, match="Did you mean epsilon"):
        grid_points(["epsilom=1"], FederatedConfig)
