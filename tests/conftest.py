import gc
import os
from pathlib import Path
from unittest import mock

import pytest

# Two workers share the cores, and idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# A tiny model takes far longer to optimize than to run.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    os.environ["FILMFED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference values and data samples in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def without_curves():
    """Drawing takes much of a tiny run. The demo's test looks at a real curve."""
    with mock.patch("filmfed.training.lifecycle.plot_learning_curve"):
        yield


@pytest.fixture(scope="module", autouse=True)
def without_old_garbage():
    """Each collection would search TensorFlow's modules, and all that earlier tests left."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Standard error repeats the log, in which a name that is not UTF-8 would crash a worker."""
    report = yield
    report.sections = [each for each in report.sections if not each[0].startswith("Captured log")]
    return report
