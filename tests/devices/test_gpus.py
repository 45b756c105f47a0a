"""Which cards a run takes, on a machine that only pretends to have them."""

import dataclasses
import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from filmfed import fl
from filmfed.backend import tf
from filmfed.devices import gpu_problems, gpus
from filmfed.devices import placement as devices
from filmfed.devices.program_cache import keep_compiled_programs
from filmfed.errors import InputError
from filmfed.flags import launcher
from filmfed.training.task import placement_of
from tests.devices.fake_cards import A100, H100, H100_ON_535, OUT_OF_MEMORY, T4, V100
from tests.fl import small
from tests.specs import request_of


@pytest.mark.parametrize(
    ("card", "cudnn", "cause"),
    [
        (H100, "9.29.0.40", None),
        (A100, "9.29.0.40", None),
        (T4, "9.29.0.40", None),
        (V100, "9.10.2.21", None),
        (V100, "9.29.0.40", "nvidia-cudnn-cu12==9.10.2.21"),
        (H100_ON_535, "9.10.2.21", "its driver, 535, is too old for it. Install 555"),
        (dataclasses.replace(T4, driver_cuda=(11, 4)), "9.10.2.21", "Install 525"),
        (dataclasses.replace(T4, capability=(5, 2)), "9.10.2.21", "it is too old"),
        (dataclasses.replace(A100, has_virtual_memory=False), "9.10.2.21", "virtual memory"),
    ],
)
def test_a_card_on_which_a_run_would_crash_is_named_with_the_cause(monkeypatch, card, cudnn, cause):
    monkeypatch.setattr(gpu_problems, "installed_versions", lambda: {"nvidia-cudnn-cu12": cudnn})
    problem = gpu_problems.why_card_would_fail(card)
    assert card.name in problem and cause in problem if cause else problem is None


def usable_of(monkeypatch, cards, *, is_started=False):
    listed = [tf.config.PhysicalDevice(f"GPU:{index}", "GPU") for index in range(len(cards))]
    visible = list(listed)

    def set_visible(chosen, kind):
        if is_started:
            raise RuntimeError("Visible devices cannot be modified after being initialized")
        visible[:] = chosen

    def logical(kind):
        return [tf.config.LogicalDevice(f"/device:GPU:{n}", kind) for n in range(len(visible))]

    monkeypatch.setenv("TF_XLA_FLAGS", "")
    monkeypatch.setattr(gpus, "cards", lambda: cards)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: listed)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(tf.config, "set_visible_devices", set_visible)
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda device: None)
    monkeypatch.setattr(tf.config, "list_logical_devices", logical)
    return gpus.usable_gpus.__wrapped__()


def test_such_a_card_is_left_out_with_one_message(monkeypatch, capsys):
    assert usable_of(monkeypatch, [H100_ON_535, A100]) == {"/device:GPU:0": A100}
    assert capsys.readouterr().err.endswith("or later. This run uses the other cards.\n")
    assert usable_of(monkeypatch, [H100_ON_535] * 2) == {}
    (message,) = capsys.readouterr().err.splitlines()
    assert message.count("535") == 1 and message.endswith("This run uses the CPU.")
    with pytest.raises(InputError, match=r"535.*CUDA_VISIBLE_DEVICES"):
        usable_of(monkeypatch, [H100_ON_535], is_started=True)


def test_a_split_may_take_a_quarter_of_the_smallest_card(monkeypatch):
    smallest = dataclasses.replace(T4, memory=800 << 20)
    monkeypatch.setattr(devices, "usable_gpus", lambda: {"GPU:0": H100, "GPU:1": smallest})
    assert devices.Placement.detect().resident_bytes == 200 << 20


@pytest.mark.parametrize(
    ("noise_seed", "is_late", "is_set"), [(None, False, False), (0, False, True), (0, True, False)]
)
def test_a_noise_seed_makes_xla_deterministic_or_says_that_it_is_too_late(
    monkeypatch, capsys, noise_seed, is_late, is_set
):
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(gpus, "cards", lambda: [H100])
    monkeypatch.setattr(gpus, "usable_gpus", functools.cache(dict))
    if is_late:
        gpus.usable_gpus()
    placement_of(request_of(fl.FederatedConfig(epsilon=1, noise_seed=noise_seed)).execution)
    assert ("--xla_gpu_deterministic_ops=true" in os.environ["XLA_FLAGS"]) == is_set
    assert ("only up to rounding" in capsys.readouterr().err) == is_late


def test_no_card_loads_the_programs_of_another_kind(monkeypatch):
    def flags_for(*cards):
        monkeypatch.setenv("TF_XLA_FLAGS", "")
        keep_compiled_programs(cards)
        return os.environ["TF_XLA_FLAGS"]

    assert len({flags_for(), flags_for(H100), flags_for(A100)}) == 3
    assert flags_for(H100, H100) == flags_for(H100)
    assert flags_for(H100, A100) == ""


def test_a_whole_run_keeps_its_compiled_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("FILMFED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    np.savez(tmp_path / "data.npz", **small.image_arrays([1] * 40))
    command = "-m filmfed.flags.launcher fl-train --data_path=data.npz --random_weights --width=1"
    command += " --image_size=8 --feature_block=1 --epsilon=inf --algorithm=auto --compile=always"
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=tmp_path, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("cache/programs/*/*"))


@pytest.mark.parametrize("error", OUT_OF_MEMORY)
def test_a_model_that_does_not_fit_on_the_card_gets_one_message(monkeypatch, capsys, error):
    def fail(_):
        raise error

    monkeypatch.setattr(launcher, "command", fail)
    assert launcher.run(["train"]) == 2
    assert "does not fit in the device's memory" in capsys.readouterr().err


def test_another_failure_of_the_device_is_not_taken_for_a_lack_of_memory():
    def fail(size):
        raise tf.errors.InternalError(None, None, "CUDA_ERROR_INVALID_HANDLE")

    with pytest.raises(tf.errors.InternalError):
        devices.PhysicalBatch(4).fit(fail)
