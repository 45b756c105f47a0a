"""The versions of libraries, without importing them."""

import importlib.metadata

# As in requirements-bundled.lock. Inside filmfed's wheel they have no metadata of their own.
BUNDLED = {
    "tensorflow-federated": "0.87.0",
    "tensorflow-model-optimization": "0.8.1",
    "tensorflow-privacy": "0.9.0",
}
_REPORTED = (
    "dp-accounting",
    "keras",
    "numpy",
    "nvidia-cuda-nvcc-cu12",
    "nvidia-cuda-runtime-cu12",
    "nvidia-cudnn-cu12",
    "pandas",
    "pillow",
    "ray",
    "tensorflow",
    "tensorflow-datasets",
    "tensorflow-hub",
    "tf-keras",
)


def version_of(package: str) -> str:
    """Returns the version of an installed or bundled package."""
    return BUNDLED.get(package) or importlib.metadata.version(package)


def installed_versions() -> dict[str, str]:
    """Returns the versions that a bug report should name. Those of extras may be absent."""
    present = [name for name in _REPORTED if any(importlib.metadata.distributions(name=name))]
    return {name: version_of(name) for name in sorted([*present, *BUNDLED])}
