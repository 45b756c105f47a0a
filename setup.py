"""Bundles TensorFlow Federated into the wheel, since pip cannot meet TFF's own requirements."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

TFF = "tensorflow_federated"
LOCK = Path(__file__).with_name("requirements-tff.lock")


def fetch_tff(folder: str) -> Path:
    """pip checks the wheel against the hash in the lock."""
    download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={folder}"]
    exactly = ["--no-deps", "--require-hashes", f"--requirement={LOCK}"]
    anywhere = ["--only-binary=:all:", "--platform=manylinux_2_31_x86_64"]
    subprocess.run([*download, *exactly, *anywhere], check=True)
    (wheel,) = Path(folder).glob("*.whl")
    return wheel


def bundle_tff(wheel: Path, destination: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(destination, [name for name in names if name.endswith(".py")])
        (licence,) = (name for name in names if name.endswith(".dist-info/LICENSE"))
        (destination / TFF / "LICENSE").write_bytes(archive.read(licence))
    # Importing TFF checks that its 300 MB worker exists. We never start it.
    (destination / TFF / "data").mkdir(exist_ok=True)
    (destination / TFF / "data" / "worker_binary").write_bytes(b"")


class BuildWithTff(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            with tempfile.TemporaryDirectory() as folder:
                bundle_tff(fetch_tff(folder), Path(self.build_lib))


setup(cmdclass={"build_py": BuildWithTff})
