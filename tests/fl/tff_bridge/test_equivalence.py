"""Our runtime, in batches, against TFF's own executor and TFF's own FedAvg."""

import contextlib
import subprocess
from unittest import mock

import numpy as np
import pytest

from filmfed import fl
from filmfed.backend import tf
from filmfed.fl.engine.schedule import Schedule
from filmfed.imagesets import from_arrays
from filmfed.imagesets.partition import federate
from tests.fl import small
from tests.keras_2 import needs_tf_keras
from tests.specs import spec_of

ROUNDS = 3
EVERYONE = {"total_rounds": ROUNDS, "clients_per_round": 4, "sampler": "fixed"}


@pytest.fixture(scope="module")
def stock_executor(tmp_path_factory):
    """Its worker writes to a file, and is ended by its process id."""
    started, popen = [], subprocess.Popen

    class Worker(popen):
        def __init__(self, arguments, **_):
            super().__init__(arguments, stdout=log, stderr=log)
            started.append(self)

    with open(tmp_path_factory.mktemp("worker") / "log", "w") as log:
        context = fl.tff.backends.native.create_sync_local_cpp_execution_context()

        @contextlib.contextmanager
        def installed():
            with (
                mock.patch("subprocess.Popen", Worker),
                fl.tff.framework.get_context_stack().install(context),
            ):
                yield

        try:
            yield installed
            assert started
        finally:
            for worker in started:
                worker.kill()  # Not reaped here: TFF's destructor signals its id once more.


def client_datasets(config, arrays, round_index):
    """Each client's batches, in the order that the run uses."""
    spec = spec_of(config)
    clients = federate(from_arrays(arrays), spec.clients, 0).clients
    schedule = Schedule(clients, spec.rounds.client)
    for client in range(len(clients)):
        steps = schedule.steps(np.array([client]), round_index)
        seen = np.concatenate([step.positions for step in steps])
        examples = arrays["x_train"][seen], arrays["y_train"][seen].astype("i4")
        yield tf.data.Dataset.from_tensor_slices(examples).batch(config.client_batch_size)


def run_process(process, config, arrays):
    state = process.initialize()
    for index in range(ROUNDS):
        state = process.next(state, list(client_datasets(config, arrays, index))).state
    return process.get_model_weights(state)


def test_batched_rounds_equal_the_full_process_here_and_on_the_stock_executor(
    tmp_path, stock_executor
):
    arrays = small.image_arrays()
    config = small.config(
        tmp_path,
        adaptation="film",
        noise_multiplier=0,
        **EVERYONE,
        **small.TINY_RESNET | {"feature_block": 1},
    )
    fl.train(config, from_arrays(arrays))
    batched = small.weights_of(tmp_path)
    assert np.abs(batched["bn1.bias"]).max() > 1e-4

    process = fl.build_learning_process(config, num_classes=small.CLASSES, population=4)
    assert isinstance(process, fl.tff.learning.templates.LearningProcess)
    small.assert_same(run_process(process, config, arrays), batched, 1e-5)
    with stock_executor():
        small.assert_same(run_process(process, config, arrays), batched, 1e-5)


@needs_tf_keras
def test_rounds_equal_tffs_unweighted_fed_avg_on_a_keras_model(tmp_path, stock_executor):
    arrays, learning = small.vector_arrays((5, 1, 9, 3)), fl.tff.learning
    no_clipping = {"l2_norm_clip": 1e6, "target_unclipped_quantile": 0, "client_clipnorm": 0}
    config = small.config(tmp_path, noise_multiplier=0, **EVERYONE, **no_clipping)
    fl.train(config, from_arrays(arrays))

    def model():
        dense = tf.keras.layers.Dense(small.CLASSES, kernel_initializer="zeros", input_shape=[6])
        return learning.models.from_keras_model(
            tf.keras.Sequential([dense]),
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=next(client_datasets(config, arrays, 0)).element_spec,
        )

    process = learning.algorithms.build_unweighted_fed_avg(
        model,
        client_optimizer_fn=learning.optimizers.build_sgdm(0.1),
        server_optimizer_fn=learning.optimizers.build_adam(0.05, epsilon=0.01),
    )
    for context in (stock_executor, contextlib.nullcontext):
        with context():
            kernel, bias = run_process(process, config, arrays).trainable
        assert np.abs(kernel).max() > 0.05
        expected = {"head.weight": kernel, "head.bias": bias}
        small.assert_same(small.weights_of(tmp_path), expected, 1e-5)


def test_two_runs_of_one_process_do_not_share_noise():
    config = fl.FederatedConfig(adaptation="head", noise_multiplier=1, **small.TINY_RESNET)
    process = fl.build_learning_process(config, num_classes=2, population=100)
    first, second = (process.next(process.initialize(), []).state.weights for _ in range(2))
    assert not np.allclose(first["head.weight"], second["head.weight"])
