"""However clients are batched or placed, each trains as it would alone."""

import subprocess
import sys

import numpy as np
import pytest

from filmfed.backend import tf
from filmfed.devices.flat_function import FlatFunction
from filmfed.fl.engine.group_steps import GroupSteps
from filmfed.fl.engine.schedule import Schedule
from filmfed.imagesets import from_arrays
from filmfed.imagesets.partition import Clients
from tests.fl import small
from tests.fl.bench import Bench, images
from tests.specs import spec_of, task_of


@pytest.mark.parametrize(
    "settings",
    [
        {"adaptation": "head", "feature_block": 1, "augment": True, "proximal_strength": 0.5},
        {"adaptation": "film", "augment": True, "client_clipnorm": 0.1},
        {"adaptation": "all", "physical_batch_size": 3, "feature_block": 1},
    ],
)
def test_batched_clients_equal_clients_trained_one_at_a_time(settings):
    bench = Bench(images(), **(small.TINY_RESNET | settings))
    frozen = bench.task.extractor.weights()
    expected = bench.one_at_a_time(range(4))
    assert all(np.abs(value).max() > 1e-5 for value in expected.values())
    small.assert_same(bench.total(range(4)), expected, 2e-5)
    small.assert_same(bench.task.extractor.weights(), frozen)
    assert not any("running" in name for name in bench.weights)


def test_multi_label_clients_train_alike_in_any_physical_batch():
    arrays = small.vector_arrays() | {"class_names": np.arange(4)}
    for split in ("train", "val", "test"):
        arrays[f"y_{split}"] = (arrays[f"x_{split}"][:, :4] > 1).astype("u1")
    bench = Bench(from_arrays(arrays), client_clipnorm=0.2)
    expected = bench.one_at_a_time(range(8))
    for size in (1, 5, 100):
        small.assert_same(
            bench.total(range(8), bench.new_trainer(physical_batch_size=size)), expected, 1e-5
        )


def test_mixed_precision_on_a_cpu_warns_and_stays_in_float32(capsys):
    exact, asked = (
        task_of(small.config("unused", mixed_precision=flag, **small.TINY_RESNET), images())
        for flag in (False, True)
    )
    assert asked.extractor.fingerprint == exact.extractor.fingerprint
    assert "stays in float32" in capsys.readouterr().err


def test_a_diverging_client_does_not_touch_the_others_in_its_batch():
    arrays = small.vector_arrays()
    arrays["x_train"][:5] = 3e38
    bench = Bench(from_arrays(arrays))
    small.assert_same(bench.total(range(8)), bench.one_at_a_time(range(1, 8)), 1e-5)


def test_an_empty_client_adds_nothing():
    bench = Bench(small.vectors())
    bench.federation.clients.positions[1] = np.zeros(0, int)
    trainer = bench.new_trainer()
    small.assert_same(bench.total([0, 1], trainer), bench.total([0], trainer), 1e-7)
    assert not np.any(bench.total([1], trainer)["head.bias"])


def test_the_physical_batch_shrinks_when_memory_runs_out(monkeypatch):
    bench = Bench(small.vectors(), physical_batch_size=64)
    expected, real = bench.total(range(8)), GroupSteps.step

    def cramped(self, broadcast, group, batches, state):
        if max(len(batch.inputs) for batch in batches) > 2:
            raise tf.errors.ResourceExhaustedError(None, None, "out of memory")
        return real(self, broadcast, group, batches, state)

    monkeypatch.setattr(GroupSteps, "step", cramped)
    small.assert_same(bench.total(range(8)), expected, 1e-5)
    assert bench.trainer._batch.size == 2


def test_cohorts_of_any_size_cause_no_new_traces(monkeypatch):
    traces, trace = [], FlatFunction._trace
    monkeypatch.setattr(FlatFunction, "_trace", lambda *call: traces.append(call) or trace(*call))
    bench = Bench(small.vectors(range(1, 31)))
    for size in range(31):
        bench.total(np.random.default_rng(size).choice(30, size, replace=False))
    assert len(traces) == 3  # The first step, later steps, and the sum.


def test_a_client_is_shuffled_cut_repeated_and_batched_by_its_name_alone():
    settings = spec_of(small.config("unused", max_elements_per_client=5)).rounds.client
    crowd = Clients(np.array(["a", "b"]), [np.arange(20, 40), np.arange(9)])
    alone = Clients(np.array(["b"]), [np.arange(9)])
    steps = Schedule(alone, settings).steps(np.array([0]), 7)
    seen = np.concatenate([step.positions for step in steps])
    assert [len(step.positions) for step in steps] == [4, 4, 2]
    assert len(set(seen)) == 5
    assert list(seen[:5]) == list(seen[5:])
    together = Schedule(crowd, settings).steps(np.array([0, 1]), 7)
    assert [p for step in together for p in step.positions if p < 9] == list(seen)
    assert list(Schedule(alone, settings).steps(np.array([0]), 8)[0].positions) != list(seen[:4])


def test_each_logical_device_holds_a_backbone_and_trains_its_share():
    script = """
from filmfed.backend import tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from filmfed.fl.engine.groups import GroupTrainer
from filmfed.devices.placement import Placement
from tests.fl.bench import Bench, images, small
used, train_group = set(), GroupTrainer._train_group
def spy(self, local, *rest):
    total = train_group(self, local, *rest)
    held = local._later._traced[None].captured_inputs
    used.add((tf.zeros(1).device[-5:], *{tensor.device[-5:] for tensor in held}))
    return total
GroupTrainer._train_group = spy
placement = Placement(("/device:CPU:0", "/device:CPU:1"))
bench = Bench(images(), placement, adaptation="film", **small.TINY_RESNET | {"feature_block": 1})
small.assert_same(bench.total(range(4)), bench.one_at_a_time(range(4)), 2e-5)
assert used == {("CPU:0", "CPU:0"), ("CPU:1", "CPU:1")}, used

bench = Bench(small.vectors(), Placement(placement.devices, xla=True))
small.assert_same(bench.total(range(8)), bench.one_at_a_time(range(8)), 2e-5)
held = [(each.table._rows, each.feed._features) for each in bench.trainer._pool.replicas]
assert [[tensor.device[-1] for tensor in pair] for pair in held] == [["0", "0"], ["1", "1"]]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
