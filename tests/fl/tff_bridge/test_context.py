"""What `fl.tff` runs in this process, and what it says of the rest."""

import collections
import subprocess

import numpy as np
import psutil
import pytest

from filmfed import InputError, fl
from filmfed.backend import tf

tff = fl.tff
AT_CLIENTS = tff.FederatedType(np.float32, tff.CLIENTS)
AT_SERVER = tff.FederatedType(np.float32, tff.SERVER)
READINGS = tff.SequenceType(np.float32)


@pytest.fixture(autouse=True)
def nothing_starts_or_listens(monkeypatch):
    before = set(psutil.Process().net_connections())
    monkeypatch.delattr(subprocess.Popen, "__init__")
    yield
    assert set(psutil.Process().net_connections()) <= before


def test_the_first_tutorials_computations_run():
    @tff.tensorflow.computation(np.float32)
    def add_half(x):
        return x + 0.5

    @tff.federated_computation(AT_CLIENTS)
    def mean_and_shifted(temperatures):
        return tff.federated_mean(temperatures), tff.federated_map(add_half, temperatures)

    assert tff.federated_computation(lambda: "Hello, World!")() == b"Hello, World!"
    assert add_half(1) == 1.5
    assert mean_and_shifted([68.5, 70.25, 69.75]) == (69.5, [69, 70.75, 70.25])


def test_clients_datasets_may_be_lists_or_datasets():
    @tff.tensorflow.computation(READINGS)
    def mean_and_count(readings):
        total, count = readings.reduce((0.0, 0.0), lambda sums, x: (sums[0] + x, sums[1] + 1))
        return tf.math.divide_no_nan(total, count), count

    @tff.federated_computation(tff.FederatedType(READINGS, tff.CLIENTS))
    def overall(readings):
        means, counts = tff.federated_map(mean_and_count, readings)
        return tff.federated_mean(means, counts), tff.federated_max(counts)

    assert overall([[1.0, 3.0], [], tf.data.Dataset.from_tensors(8.0)]) == (4, 2)


def test_sequence_operators_keep_the_order_of_unsorted_names():
    pair = tff.to_type(collections.OrderedDict(y=np.int32, x=np.int32))
    doubled = tff.tensorflow.computation(
        lambda p: collections.OrderedDict(y=2 * p["y"], x=p["x"]), pair
    )
    digits = tff.tensorflow.computation(lambda n, p: 10 * n + p["y"], np.int32, pair)

    @tff.federated_computation(tff.SequenceType(pair))
    def operate(pairs):
        mapped = tff.sequence_map(doubled, pairs)
        return mapped, tff.sequence_sum(mapped), tff.sequence_reduce(pairs, 0, digits)

    expected = [{"y": 2, "x": 5}, {"y": 4, "x": 7}], {"y": 6, "x": 12}, 12
    assert operate([{"y": 1, "x": 5}, {"y": 2, "x": 7}]) == expected
    columns = collections.OrderedDict(y=[1, 2], x=[5, 7])
    assert operate(tf.data.Dataset.from_tensor_slices(columns)) == expected


def test_a_round_without_a_map_reduce_form_runs():
    squared_gap = tff.tensorflow.computation(lambda x, mean: (x - mean) ** 2)

    @tff.federated_computation(AT_SERVER, AT_CLIENTS)
    def with_variance(state, values):
        mean = tff.federated_broadcast(tff.federated_mean(values))
        return state, tff.federated_mean(tff.federated_map(squared_gap, (values, mean)))

    assert with_variance(7, [1, 5]) == (7, 4)


def test_what_cannot_run_gets_one_message_that_says_what_can():
    counts = tff.FederatedType(np.int32, tff.CLIENTS)
    alone = tff.federated_computation(lambda x: tff.federated_secure_sum(x, 9), counts)
    in_a_round = tff.federated_computation(lambda state, x: (state, alone(x)), AT_SERVER, counts)
    for call in (lambda: alone([1, 2]), lambda: in_a_round(0, [1, 2])):
        with pytest.raises(InputError, match=r"secure.sum cannot run\. What can: TensorFlow"):
            call()


def test_arguments_of_the_wrong_type_are_refused():
    weighted = tff.federated_computation(
        lambda x, weights: tff.federated_mean(x, weights), AT_CLIENTS, AT_CLIENTS
    )
    with pytest.raises(InputError, match=r"different numbers of clients: \[1, 2\]"):
        weighted([1], [1, 2])
    for bad in (1.0, ["warm"], [[1.0, 2.0]]):
        with pytest.raises(InputError, match="needs a value of type"):
            weighted(bad, [1])
    total = tff.federated_computation(lambda x: tff.sequence_sum(x), READINGS)
    with pytest.raises(InputError, match=r"type float32\*\. A dataset has elements of .*int64"):
        total(tf.data.Dataset.range(3))
