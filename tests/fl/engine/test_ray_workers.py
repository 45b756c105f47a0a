"""Ray workers give the one-process result, even when one dies."""

import os
import signal

import numpy as np
import psutil
import pytest

from filmfed import fl
from filmfed.training.workers import Workers
from tests.fl import small

pytest.importorskip("ray")


def test_two_workers_equal_one_process_though_one_is_killed_in_mid_round(tmp_path, monkeypatch):
    np.savez(tmp_path / "data.npz", **small.vector_arrays())
    settings = {"data_path": str(tmp_path / "data.npz"), "noise_multiplier": 1, "sampler": "fixed"}
    fl.train(small.config(tmp_path / "one", **settings))

    marker, real_map, addresses = str(tmp_path / "killed"), Workers.map, set()

    def map_with_a_death(self, task, items):
        def dying(trainer, item):
            result = task(trainer, item)
            if item[0] == 1:
                try:
                    os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                except FileExistsError:
                    return result
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        yield from real_map(self, dying, items)
        for child in psutil.Process().children(recursive=True):
            if child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
                addresses.update(
                    c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"
                )

    monkeypatch.setattr(Workers, "map", map_with_a_death)
    fl.train(small.config(tmp_path / "two", workers=2, **settings))
    assert os.path.exists(marker)
    small.assert_same(small.weights_of(tmp_path / "two"), small.weights_of(tmp_path / "one"), 1e-6)
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_sweep_runs_whole_runs_on_workers(tmp_path):
    np.savez(tmp_path / "data.npz", **small.vector_arrays())
    settings = {"grid": ("total_rounds=8",), "seeds": 1, "workers": 1}
    config = small.config(
        tmp_path / "sweep",
        fl.FederatedSweepConfig,
        data_path=str(tmp_path / "data.npz"),
        **settings,
    )
    assert fl.sweep(config)["best"]["validation"] > 0.9
