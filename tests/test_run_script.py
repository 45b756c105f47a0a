"""`./run`, in a copy of the checkout whose interpreters only pretend to install."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from filmfed.versions import BUNDLED

ROOT = Path(__file__).resolve().parents[1]
LOCKS = ("requirements.lock", "requirements-bundled.lock", "requirements-gpu.lock")
HAS_DRIVER = Path("/proc/driver/nvidia/version").exists()
NO_CUDA = {"FILMFED_CUDA": "0"} if HAS_DRIVER else {}
TOOLS = ("bash", "cat", "dirname", "grep", "ln", "mkdir", "readlink", "rm", "sleep", "tee")
FAKE = """#!/bin/bash
case "$*" in
  *version_info*) [ VERSION != 3.10 ] && echo "$0" ;;
  *fcntl*) exec "$REAL_PYTHON" -S "$@" ;;
  "-m venv --clear "*)
    echo "venv by $0" >>"$LOG"
    rm -rf "$4"; mkdir -p "$4/bin" "$4/lib/pythonVERSION/site-packages"
    ln -s "$0" "$4/bin/python" ;;
  *"-m pip install"*)
    echo "$*" | tee -a "$LOG"; sleep "${PIP_SECONDS:-0}"; exit "${PIP_STATUS:-0}" ;;
  *wait) echo $$; exec sleep 60 ;;
  *) printf '%s\\n' "$PWD" "$@"; exit "${STATUS:-0}" ;;
esac
"""


class Machine:
    def __init__(self, home):
        self.home, self.checkout, self.bin = home, home / "my check out", home / "bin"
        self.checkout.mkdir()
        self.bin.mkdir()
        for name in ("run", *LOCKS):
            shutil.copy(ROOT / name, self.checkout)
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        (home / "log").touch()
        self.add_python("bin/python3", "3.10")

    def add_python(self, name, version="3.13", text=FAKE):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("VERSION", version))
        path.chmod(0o755)
        return path

    def start(self, *arguments, script="my check out/run", **variables):
        paths = {"HOME": self.home, "PATH": self.bin, "LOG": self.home / "log"}
        return subprocess.Popen(
            [script, *arguments],
            cwd=self.home,
            env={**paths, "REAL_PYTHON": sys.executable, **NO_CUDA, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        output, errors = process.communicate(timeout=60)
        return process.returncode, output.splitlines(), errors

    def log(self, word):
        return [line for line in (self.home / "log").read_text().splitlines() if word in line]


@pytest.fixture
def too_old(tmp_path):
    return Machine(tmp_path.resolve())


@pytest.fixture
def machine(too_old):
    too_old.add_python("bin/python3.13")
    return too_old


def test_it_installs_once_and_keeps_arguments_folder_output_and_status(machine):
    for _ in range(2):
        status, output, _ = machine.run("report", "--runs=a b", STATUS="7")
        launcher = ["-P", "-m", "filmfed.flags.launcher", "report", "--runs=a b"]
        assert (status, output) == (7, [str(machine.home), *launcher])
    assert len(machine.log("venv by")) == 1
    assert "--no-deps --require-hashes" in machine.log("requirements-bundled.lock")[0]
    pointer = machine.checkout / ".venv/lib/python3.13/site-packages/filmfed.pth"
    assert (pointer.parent / pointer.read_text().strip()).resolve() == machine.checkout / "src"


def test_test_and_python_reach_their_programs_even_through_a_link(machine):
    (machine.bin / "link").symlink_to("../my check out/run")
    _, output, _ = machine.run("test", "-k", "a or b", script="bin/link")
    assert output[0] == str(machine.checkout)
    assert output[3:] == ["pytest", "-n", "2", "--dist=worksteal", "-k", "a or b"]
    assert machine.run("python", "x.py")[1] == [str(machine.home), "x.py"]


@pytest.mark.parametrize("source", ["pyenv", "uv", "variable"])
def test_it_finds_a_python_when_the_default_is_too_old(too_old, source):
    name = ".pyenv/versions/3.12.9/bin/python" if source == "pyenv" else "some where/python"
    python = too_old.add_python(name)
    if source == "uv":
        too_old.add_python("bin/uv", text=f"#!/bin/bash\necho '{python}'")
    assert too_old.run(PYTHON=python if source == "variable" else "")[0] == 0
    assert too_old.log("venv by") == [f"venv by {python}"]


@pytest.mark.parametrize("chosen", ["", "python3", "absent"])
def test_without_the_right_python_there_is_one_message(too_old, chosen):
    status, output, errors = too_old.run("budget", PYTHON=chosen)
    assert (status, output, errors.count("\n")) == (2, [], 1)
    assert "Python 3.11" in errors and f"{chosen}." in errors
    assert not (too_old.checkout / ".venv").exists()


def test_a_half_made_environment_is_made_again(machine):
    status, output, errors = machine.run("budget", PIP_STATUS="1")
    assert (status, output) == (1, []) and "installation failed" in errors
    assert machine.run("budget")[0] == 0
    assert len(machine.log("venv by")) == 2


def test_an_environment_whose_python_is_gone_is_made_again(machine):
    machine.run()
    (machine.bin / "python3.13").unlink()
    machine.add_python("bin/python")
    assert machine.run()[0] == 0
    assert len(machine.log("venv by")) == 2


@pytest.mark.parametrize("lock", LOCKS[:2])
def test_a_changed_lock_updates_the_environment_in_place(machine, lock):
    machine.run()
    with open(machine.checkout / lock, "a") as file:
        file.write("other==1\n")
    assert [machine.run()[0] for _ in range(2)] == [0, 0]
    assert (len(machine.log("venv by")), len(machine.log(lock))) == (1, 2)


def test_the_tested_python_is_preferred_and_this_one_is_accepted(machine):
    for version in ("3.11", "3.14"):
        machine.add_python(f"bin/python{version}", version)
    machine.run()
    assert machine.log("venv by") == [f"venv by {machine.bin / 'python3.13'}"]
    probe = re.search(r"-c '(import ensurepip.*?)'", (ROOT / "run").read_text(), re.DOTALL)[1]
    assert Path(subprocess.check_output([sys.executable, "-c", probe], text=True).strip()).is_file()


def test_an_environment_of_another_tensorflow_starts_anew(machine):
    machine.run()
    venv = machine.checkout / ".venv"
    (venv / "installed.lock").write_text("jax==0.4.30\ntensorflow==2.14.1\n")
    (venv / "cuda 11").touch()
    status, _, errors = machine.run()
    assert status == 0 and "starts anew" in errors and not (venv / "cuda 11").exists()


@pytest.mark.skipif(HAS_DRIVER, reason="needs a machine without an NVIDIA driver")
def test_cuda_is_installed_once_when_a_driver_appears(machine):
    machine.run()
    machine.add_python("bin/nvidia-smi")
    assert machine.run(FILMFED_CUDA="0")[0] == 0 and not machine.log("gpu.lock")
    assert machine.run(PIP_STATUS="1")[0] == 1
    assert [machine.run()[0] for _ in range(2)] == [0, 0]
    assert (len(machine.log("gpu.lock")), len(machine.log("venv by"))) == (2, 1)


def test_cuda_can_be_asked_for_without_a_driver(machine):
    assert machine.run(FILMFED_CUDA="1")[0] == 0 and len(machine.log("gpu.lock")) == 1


def test_two_at_once_install_once(machine):
    processes = [machine.start(PIP_SECONDS="0.3") for _ in range(2)]
    assert all("filmfed.flags.launcher" in each.communicate(timeout=60)[0] for each in processes)
    assert len(machine.log("venv by")) == len(machine.log("requirements.lock")) == 1


def test_signals_reach_python(machine):
    with machine.start("wait") as process:
        python = int(process.stdout.readline())
        os.kill(python, signal.SIGTERM)
    assert (python, process.returncode) == (process.pid, -signal.SIGTERM)


def pins(lock, python="3.13", system="linux"):
    machine = {"python_full_version": f"{python}.0", "sys_platform": system}
    lines = re.findall(r"^[^#].*?(?= --hash|$)", (ROOT / lock).read_text(), re.MULTILINE)
    versions = {}
    for pin in map(Requirement, lines):
        (exact,) = pin.specifier
        assert exact.operator == "==" and not pin.url
        if not pin.marker or pin.marker.evaluate(machine):
            assert versions.setdefault(pin.name, exact.version) == exact.version
    return versions


@pytest.mark.parametrize("system", ["linux", "darwin"])
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_the_lock_is_plain_pins_that_meet_the_declared_requirements(python, system):
    versions = pins("requirements.lock", python, system)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    installed = [each for name in extras.keys() - {"gpu"} for each in extras[name]]
    for needed in map(Requirement, project["dependencies"] + installed):
        assert versions[canonicalize_name(needed.name)] in needed.specifier


def test_the_gpu_lock_has_the_cuda_that_tensorflow_asks_for():
    versions = pins("requirements-gpu.lock")
    wanted = map(Requirement, importlib.metadata.requires("tensorflow"))
    cuda = [needed for needed in wanted if needed.name.startswith("nvidia")]
    assert cuda and all(versions[needed.name] in needed.specifier for needed in cuda)


def test_the_recorded_versions_are_those_that_are_bundled():
    assert pins("requirements-bundled.lock") == BUNDLED
