"""`./run`, in a copy of the checkout whose interpreters only pretend to install."""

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

ROOT = Path(__file__).resolve().parents[1]
FAKE = """#!/bin/bash
case "$*" in
  *version_info*) [ VERSION = 3.11 ] && echo "$0" ;;
  *fcntl*) exec "$REAL_PYTHON" -S "$@" ;;
  "-m venv --clear "*)
    echo "venv by $0" >>"$LOG"
    rm -rf "$4"; mkdir -p "$4/bin" "$4/lib/python3.11/site-packages"; ln -s "$0" "$4/bin/python" ;;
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
        for name in ("run", "requirements.lock", "requirements-tff.lock"):
            shutil.copy(ROOT / name, self.checkout)
        for tool in ("bash", "cat", "dirname", "ln", "mkdir", "readlink", "rm", "sleep", "tee"):
            (self.bin / tool).symlink_to(shutil.which(tool))
        (home / "log").touch()
        self.add_python("bin/python3", "3.13")

    def add_python(self, name, version="3.11", text=FAKE):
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
            env={**paths, "REAL_PYTHON": sys.executable, **variables},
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
def too_new(tmp_path):
    return Machine(tmp_path.resolve())


@pytest.fixture
def machine(too_new):
    too_new.add_python("bin/python3.11")
    return too_new


def test_it_installs_once_and_keeps_arguments_folder_output_and_status(machine):
    for _ in range(2):
        status, output, _ = machine.run("report", "--runs=a b", STATUS="7")
        launcher = ["-P", "-m", "filmfed.flags.launcher", "report", "--runs=a b"]
        assert (status, output) == (7, [str(machine.home), *launcher])
    assert len(machine.log("venv by")) == 1
    assert "--no-deps --require-hashes" in machine.log("requirements-tff.lock")[0]
    pointer = machine.checkout / ".venv/lib/python3.11/site-packages/filmfed.pth"
    assert (pointer.parent / pointer.read_text().strip()).resolve() == machine.checkout / "src"


def test_test_and_python_reach_their_programs_even_through_a_link(machine):
    (machine.bin / "link").symlink_to("../my check out/run")
    _, output, _ = machine.run("test", "-k", "a or b", script="bin/link")
    assert output[0] == str(machine.checkout)
    assert output[3:] == ["pytest", "-n", "2", "--dist=loadfile", "-k", "a or b"]
    assert machine.run("python", "x.py")[1] == [str(machine.home), "x.py"]


@pytest.mark.parametrize("source", ["pyenv", "uv", "variable"])
def test_it_finds_a_python_when_the_default_is_too_new(too_new, source):
    name = ".pyenv/versions/3.11.9/bin/python" if source == "pyenv" else "some where/python"
    python = too_new.add_python(name)
    if source == "uv":
        too_new.add_python("bin/uv", text=f"#!/bin/bash\necho '{python}'")
    assert too_new.run(PYTHON=python if source == "variable" else "")[0] == 0
    assert too_new.log("venv by") == [f"venv by {python}"]


@pytest.mark.parametrize("chosen", ["", "python3", "absent"])
def test_without_the_right_python_there_is_one_message(too_new, chosen):
    status, output, errors = too_new.run("budget", PYTHON=chosen)
    assert (status, output, errors.count("\n")) == (2, [], 1)
    assert "Python 3.11" in errors and f"{chosen}." in errors
    assert not (too_new.checkout / ".venv").exists()


def test_a_half_made_environment_is_made_again(machine):
    status, output, errors = machine.run("budget", PIP_STATUS="1")
    assert (status, output) == (1, []) and "installation failed" in errors
    assert machine.run("budget")[0] == 0
    assert len(machine.log("venv by")) == 2


def test_an_environment_whose_python_is_gone_is_made_again(machine):
    machine.run()
    (machine.bin / "python3.11").unlink()
    machine.add_python("bin/python")
    assert machine.run()[0] == 0
    assert len(machine.log("venv by")) == 2


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-tff.lock"])
def test_a_changed_lock_updates_the_environment_in_place(machine, lock):
    machine.run()
    (machine.checkout / lock).write_text("other==1\n")
    assert [machine.run()[0] for _ in range(2)] == [0, 0]
    assert (len(machine.log("venv by")), len(machine.log(lock))) == (1, 2)


def test_two_at_once_install_once(machine):
    processes = [machine.start(PIP_SECONDS="0.3") for _ in range(2)]
    assert all("filmfed.flags.launcher" in each.communicate(timeout=60)[0] for each in processes)
    assert len(machine.log("venv by")) == len(machine.log("requirements.lock")) == 1


def test_signals_reach_python(machine):
    with machine.start("wait") as process:
        python = int(process.stdout.readline())
        os.kill(python, signal.SIGTERM)
    assert (python, process.returncode) == (process.pid, -signal.SIGTERM)


def test_the_lock_is_plain_pins_that_meet_the_declared_requirements():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line) for line in lines if line[0] != "#"]
    versions = {canonicalize_name(pin[1]): pin[2] for pin in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["ray"] + extras["dev"]):
        assert versions[canonicalize_name(needed.name)] in needed.specifier
