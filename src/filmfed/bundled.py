"""Imports the libraries that filmfed carries, unedited, without what only their imports need.

They are TensorFlow Federated, TF Privacy, and the encoders of TensorFlow Model Optimization.
"""

import contextlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

from filmfed.backend import tf  # It must load quietly before they import it.

_TFF = "tensorflow_federated.python"
_ENCODERS = "tensorflow_model_optimization"
_QUERY_MODULES = (
    "dp_query",
    "discrete_gaussian_query",
    "distributed_discrete_gaussian_query",
    "distributed_skellam_query",
    "gaussian_query",
    "nested_query",
    "no_privacy_query",
    "normalized_query",
    "quantile_adaptive_clip_sum_query",
    "quantile_adaptive_clip_tree_query",
    "quantile_estimator_query",
    "restart_query",
    "tree_aggregation",
    "tree_aggregation_query",
    "tree_range_query",
)


class _StandIn(types.ModuleType):
    """Takes the place of a module, or of a name in one, until that is really called."""

    def __init__(self, name: str, requirement: str) -> None:
        super().__init__(name)
        self._requirement = requirement

    def __getattr__(self, name: str) -> "_StandIn":
        if name.startswith("_"):
            raise AttributeError(name)
        return _StandIn(f"{self.__name__}.{name}", self._requirement)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            function = pkgutil.resolve_name(self.__name__)
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"{self.__name__} needs a package that filmfed does not: "
                f"pip install {self._requirement}"
            ) from error
        return function(*arguments, **options)


@contextlib.contextmanager
def _standing_in(modules: dict[str, types.ModuleType]) -> Iterator[None]:
    """For the time of one import, and only for modules that are not loaded already."""
    absent = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(absent)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for name in absent:
            del sys.modules[name]


def _stand_ins(requirements: dict[str, str]) -> dict[str, types.ModuleType]:
    return {name: _StandIn(name, requirement) for name, requirement in requirements.items()}


def import_tf_privacy() -> Any:
    """Returns TF Privacy with its queries. Its own `__init__` needs `tf.estimator`, now gone."""
    vars(sys)["skip_tf_privacy_import"] = True  # TF Privacy's own switch.
    unused = {"tensorflow_probability": "tensorflow-probability", "distutils": "setuptools"}
    with _standing_in(_stand_ins(unused)):
        package = importlib.import_module("tensorflow_privacy")
        for name in _QUERY_MODULES:
            module = importlib.import_module(f"tensorflow_privacy.privacy.dp_query.{name}")
            classes = inspect.getmembers(module, inspect.isclass)
            queries = {title: each for title, each in classes if title.endswith("Query")}
            vars(package).update(queries, **{name: module})  # TFF looks for them there.
    return package


def add_keras_optimizers(tf_privacy: Any) -> None:
    """Gives the package of TF Privacy its Keras optimizers, under their usual names.

    They extend classes that only Keras 2 has, so `tf.keras` is tf-keras while they are defined.
    """
    import tf_keras  # It is slow to import, and nothing else needs it.

    with mock.patch.object(tf, "keras", tf_keras):
        for name in ("dp_optimizer_keras", "dp_optimizer_keras_vectorized"):
            module = importlib.import_module(f"tensorflow_privacy.privacy.optimizers.{name}")
            for title, each in vars(module).items():
                if title.endswith(("Optimizer", "_optimizer_class")):
                    setattr(tf_privacy, title, each)


def import_tff() -> Any:
    """Returns the package of TensorFlow Federated, without importing JAX or Vizier."""
    import_tf_privacy()
    unused = {
        f"{_TFF}.core.environments.jax_frontend.jax_computation": "jax==0.4.30",
        f"{_TFF}.learning.programs.vizier_program_logic": "google-vizier",
    }
    # The package is never run, since that would switch `tf.keras` to Keras 2 for the process.
    spec = importlib.util.find_spec(_ENCODERS)
    assert spec, "filmfed was installed without its bundled libraries."
    with _standing_in(_stand_ins(unused) | {_ENCODERS: importlib.util.module_from_spec(spec)}):
        return importlib.import_module("tensorflow_federated")
