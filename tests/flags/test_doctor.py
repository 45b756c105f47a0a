import os

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.devices import cards, gpu_problems
from filmfed.devices.placement import HOST, Placement
from filmfed.devices.settings import DeviceSettings
from filmfed.flags import doctor, launcher
from filmfed.flags.route_check import CPU, Outcome, run_routes
from tests.devices import fake_cards

H100 = "echo '550.54.15, NVIDIA H100, 81559 MiB'"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Installs a fake, on a Linux machine where TensorFlow finds no GPU and no CUDA."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setattr(tf, "__file__", str(tmp_path / "tensorflow" / "__init__.py"))
    monkeypatch.setattr(gpu_problems, "_KERNEL_MODULE", tmp_path / "absent")
    monkeypatch.setattr(gpu_problems, "_opens", lambda library: False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def test_each_cause_of_an_unused_gpu_is_named(nvidia_smi, tmp_path, monkeypatch):
    why = gpu_problems.why_gpu_is_unused
    assert why() is None
    nvidia_smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert "version mismatch" in why()
    nvidia_smi("echo '470.82.01, Tesla T4, 15109 MiB'")
    assert "470.82.01, is too old" in why()
    nvidia_smi(H100)
    assert "libcudart.so.12, " in why() and "libcudnn.so.9 are missing" in why()
    for package in gpu_problems._LIBRARIES:
        record = tmp_path / f"{package.replace('-', '_')}-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    os.utime(tmp_path, (1, 1))  # Python lists a folder again only if its time has changed.
    assert "libcuda.so.1" in why()
    monkeypatch.setattr(gpu_problems, "_opens", lambda library: library == "libcuda.so.1")
    assert "libnvidia-ml.so.1" in why()
    (tmp_path / "nvidia-smi").unlink()  # As in a container without the driver's utilities.
    monkeypatch.setattr(gpu_problems, "cards", lambda: [fake_cards.H100])
    assert "libnvidia-ml.so.1" in why()
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    assert "built without CUDA" in why()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hides it" in why()
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["GPU:0"])
    assert why() is None


def report_of(capsys):
    return {line[:30].strip(): line[30:] for line in capsys.readouterr().out.splitlines()}


def test_each_kind_of_work_is_tried_compiled_and_not_and_agrees(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "gpu_status", lambda: (True, False))
    assert launcher.run(["doctor"]) == 0
    rows = report_of(capsys)
    assert rows["tensorflow"] == tf.__version__ and rows["Check"].startswith("passed")
    for route in ("compiled", "uncompiled"):
        assert rows[f"Pretraining, {route}"] == "ran"
        for work in ("Federated FiLM", "DP-SGD", "Closed form"):
            assert float(rows[f"{work}, {route}"].split()[0]) < 1e-4


def pretend_weights(monkeypatch, bias):
    def run(commands, routes, _):
        weights = {route: {"head.weight": np.ones(2), "bias": np.array(bias)} for route in routes}
        weights[CPU]["bias"] = np.array(1.0)
        return {route: dict.fromkeys(commands, Outcome(weights=weights[route])) for route in routes}

    monkeypatch.setattr(doctor, "run_routes", run)


@pytest.mark.parametrize(("bias", "status"), [(1.0, 0), (1.1, 1), (np.nan, 1)])
def test_another_result_fails_the_check(bias, status, nvidia_smi, capsys, monkeypatch):
    nvidia_smi(H100)
    pretend_weights(monkeypatch, bias)
    assert launcher.run(["doctor"]) == status
    rows = report_of(capsys)
    assert rows["NVIDIA driver"] == "550.54.15" and "are missing" in rows["Warning"]
    assert rows["Check"].startswith("FAILED") == bool(status)


def test_a_driver_that_is_too_old_for_the_card_is_named_and_fails_the_check(capsys, monkeypatch):
    monkeypatch.setattr(cards, "cards", lambda: [fake_cards.H100_ON_535])
    monkeypatch.setattr(gpu_problems, "why_gpu_is_unused", lambda: None)
    pretend_weights(monkeypatch, 1.0)
    assert launcher.run(["doctor"]) == 1
    assert "its driver, 535, is too old for it. Install 555" in report_of(capsys)["Warning"]


def test_a_command_that_fails_ends_its_route_with_its_error(tmp_path):
    commands = {"first": ["fl-train", "--width=-1"], "second": ["fl-train"]}
    (outcome,) = run_routes(commands, [CPU], tmp_path)[CPU].values()
    assert "--width" in outcome.failure


def test_a_run_says_why_it_leaves_the_gpu_unused(nvidia_smi, capsys):
    Placement.detect(DeviceSettings())
    assert not capsys.readouterr().err
    nvidia_smi("echo '470.1, Tesla K80, 11441 MiB'")
    assert Placement.detect(DeviceSettings()).devices == (HOST,)
    assert (
        "470.1, is too old. Install 525 or later. This run uses the CPU" in capsys.readouterr().err
    )
