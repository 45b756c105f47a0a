"""Each example's gradient of the user's loss, which may do nothing else with the data."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.errors import InputError
from filmfed.models.gradients import Tensors
from filmfed.models.purity import is_stateful, nodes_of

Loss = Callable[..., tf.Tensor]

_LOOPS = {"While", "StatelessWhile"} | {
    f"CudnnRNN{part}{version}" for part in ("", "Backprop") for version in ("", "V2", "V3")
}
_DRAWS = {
    "Multinomial",
    "ParameterizedTruncatedNormal",
    "RandomGamma",
    "RandomPoissonV2",
    "RandomShuffle",
    "RandomStandardNormal",
    "RandomUniform",
    "RandomUniformInt",
    "SampleDistortedBoundingBoxV2",
    "TruncatedNormal",
}
# Stateful operations that leave nothing of an example behind.
_ALLOWED = _LOOPS | _DRAWS | {"LookupTableFindV2", "LookupTableSizeV2"}
_SEED_NAMES = ("seed_generator_state", "StateVar")  # Keras 3's, and tf.random.Generator's.


class ExampleGradients:
    """Computes each example's gradient of a loss, which is refused if it has side effects.

    Random layers such as dropout must draw in secret, and apart for each example. With a known
    seed, one added example would shift the draws, and so the gradients, of all that follow it.
    """

    def __init__(
        self,
        loss: Loss,
        variables: dict[str, tf.Variable],
        example: Sequence[tf.TensorSpec],
        secret_seed: int,
    ) -> None:
        def gradient(seeded: bool, parts: list[tf.Tensor]) -> Tensors:
            graph = tf.compat.v1.get_default_graph()
            if seeded or graph.seed is not None:
                graph.seed = secret_seed
            with tf.GradientTape() as tape:
                value = tf.reduce_sum(loss(*(part[None] for part in parts)))
            found = tape.gradient(value, variables, unconnected_gradients="zero")
            return {name: tf.convert_to_tensor(each) for name, each in found.items()}

        def trace(seeded: bool) -> Any:
            function = tf.function(lambda parts: gradient(seeded, parts), autograph=False)
            return function.get_concrete_function(list(example))

        for seeded in (False, True):
            self._gradient = trace(seeded)
            nodes = nodes_of(self._gradient.graph.as_graph_def())
            if not _has_known_draws(nodes, secret_seed):
                break
        else:
            raise InputError(
                "The loss calls a tf.function that draws from a fixed seed, so one example could "
                "change the others' draws. Call the plain function: minimize compiles it."
            )
        used = self._gradient.variables
        self._seeds = [each for each in used if _is_seed(each)]
        _refuse_side_effects(nodes, {each.dtype for each in used if not _is_seed(each)})
        # Vectorized, examples would share one state of a seed, and few loops can be vectorized.
        self._is_serial = bool(self._seeds) or any(node.op in _LOOPS for node in nodes)

    def __call__(self, chunk: list[tf.Tensor]) -> Tensors:
        """Returns the gradients [examples, ...] by variable, for arrays [examples, ...]."""
        if not self._is_serial:
            return tf.vectorized_map(self._gradient, chunk, warn=False)
        outputs = self._gradient.structured_outputs
        dtypes = {name: each.dtype for name, each in outputs.items()}
        return tf.map_fn(self._gradient, chunk, fn_output_signature=dtypes, parallel_iterations=1)

    @contextlib.contextmanager
    def seeded_from(self, secret: np.random.Generator) -> Iterator[None]:
        """Draws the layers' seeds from `secret` for the duration of the context.

        Afterwards they are restored, since they would have counted the examples.
        """
        before = [seed.numpy() for seed in self._seeds]
        try:
            for seed in self._seeds:
                seed.assign(secret.integers(2**30, size=seed.shape, dtype=seed.dtype.name))
            yield
        finally:
            for seed, value in zip(self._seeds, before, strict=True):
                seed.assign(value)


def _is_seed(variable: tf.Variable) -> bool:
    return variable.dtype.is_integer and any(name in variable.name for name in _SEED_NAMES)


def _has_known_draws(nodes: list[Any], secret_seed: int) -> bool:
    """A draw has its graph's seed and its own. Only if both are 0 does the system seed it."""
    draws = (node.attr for node in nodes if node.op in _DRAWS)
    pairs = ((draw["seed"].i, draw["seed2"].i) for draw in draws)
    return any(pair != (0, 0) and pair[0] != secret_seed for pair in pairs)


def _refuse_side_effects(nodes: list[Any], other_dtypes: set[tf.DType]) -> None:
    """`other_dtypes` are those of the variables that are not seeds."""

    def is_harmless(node: Any) -> bool:
        if node.op == "AssignVariableOp":
            return tf.as_dtype(node.attr["dtype"].type) not in other_dtypes
        if node.op == "RngReadAndSkip":
            return tf.int64 not in other_dtypes
        return node.op in _ALLOWED or not is_stateful(node.op)

    if found := sorted({node.op for node in nodes if not is_harmless(node)}):
        raise InputError(
            f"The loss has side effects ({', '.join(found)}), which would keep or show the data "
            "without noise. Take out metrics, printing and Python calls. Freeze batch "
            "normalization, or use group normalization."
        )
