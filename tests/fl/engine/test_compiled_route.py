"""The route that a GPU takes, on whichever device there is."""

import subprocess
import sys

import numpy as np
import pytest

from filmfed import fl
from filmfed.backend import tf
from filmfed.devices.placement import HOST, Placement
from filmfed.fl.engine import packing, table_trainer
from filmfed.fl.engine.clipping import clipping_of
from filmfed.fl.engine.partial_sums import ClippedSum
from filmfed.fl.engine.table import Table
from filmfed.imagesets import from_arrays
from filmfed.layout import Layout
from tests.devices import fake_cards
from tests.fl import small
from tests.fl.bench import Bench, images

COMPILED = small.TINY_RESNET | {"compile": "always", "feature_block": 1}
FLAIR_LIKE = {"clients_per_round": 200, "client_batch_size": 16, "client_epochs_per_round": 2}


def flair_sizes(clients):
    return np.random.default_rng(0).lognormal(0.55, 1.75, clients).round().clip(1, 512).astype(int)


@pytest.mark.parametrize(
    "settings",
    [
        {"adaptation": "head", "augment": True, "proximal_strength": 0.5},
        {"adaptation": "film", "augment": True, "client_clipnorm": 0.1, "physical_batch_size": 8},
        {"adaptation": "all", "physical_batch_size": 2, "client_batch_size": 3},
    ],
)
def test_clients_in_the_table_equal_clients_trained_one_at_a_time(settings):
    bench = Bench(images(), **COMPILED | settings)
    expected = bench.one_at_a_time(range(4))
    assert all(np.abs(value).max() > 1e-5 for value in expected.values())
    bench.total([2, 0], round_index=1)  # Leaves other updates in the table.
    small.assert_same(bench.total(range(4)), expected, 2e-5)


@pytest.mark.parametrize("at_once", [True, False], ids=["own mechanism", "any aggregator"])
def test_a_cohort_larger_than_the_table_trains_in_chunks(monkeypatch, at_once):
    monkeypatch.setattr(table_trainer, "_NUMBERS_IN_A_TABLE", 3 * 7 * 4)
    arrays = small.vector_arrays() | {"class_names": np.arange(4)}
    for split in ("train", "val", "test"):
        arrays[f"y_{split}"] = (arrays[f"x_{split}"][:, :4] > 1).astype("u1")
    arrays["x_train"][:5] = 3e38  # The first client diverges, and its row is used again.
    bench = Bench(from_arrays(arrays), compile="always", at_once=at_once)
    small.assert_same(bench.total(range(8)), bench.one_at_a_time(range(1, 8)), 1e-5)
    assert bench.trainer._pool.replicas[0].table.shapes.rows == 3
    assert not np.any(bench.total([])["head.bias"])


@pytest.mark.parametrize(
    "settings",
    [{"noise_multiplier": 0.5, "adaptation": "film"}, {"epsilon": np.inf, "model_type": "pixels"}],
)
def test_a_run_equals_the_cpus_route(tmp_path, settings):
    settings = COMPILED | settings | {"accountant": "rdp", "image_size": 24}
    results = {
        route: fl.train(small.config(tmp_path / route, **settings | {"compile": route}), images())
        for route in ("always", "never")
    }
    compiled, plain = (tmp_path / route for route in results)
    small.assert_same(small.weights_of(compiled), small.weights_of(plain), 1e-5)
    for found, expected in zip(small.rows_of(compiled), small.rows_of(plain), strict=True):
        for column in ("clients", "clip", "train_loss"):
            assert float(found[column] or 0) == pytest.approx(float(expected[column] or 0), 1e-4)
    for name in ("accuracy", "loss"):
        assert results["always"]["test"][name] == pytest.approx(
            results["never"]["test"][name], 1e-4
        )
    assert [result["compilations"] for result in results.values()] == [2, 0]


def test_flair_like_rounds_compile_two_programs_pad_little_and_wait_once(monkeypatch):
    bench = Bench(small.vectors(flair_sizes(2000)), compile="always", **FLAIR_LIKE)
    as_arrays, filled, sums = packing.as_arrays, [], []

    def counting(*arguments):
        visits, assignments = as_arrays(*arguments)
        filled.append((assignments[:, :, 1].sum(), visits.size))
        return visits, assignments

    monkeypatch.setattr(packing, "as_arrays", counting)
    bench.total([0])
    table = bench.trainer._pool.replicas[0].table
    add, rng = table.contribute, np.random.default_rng(0)
    table.contribute = lambda *arguments: sums.append(1) or add(*arguments)
    for index in range(30):
        bench.total(np.flatnonzero(rng.random(2000) < 0.1), round_index=index)
    real, slots = np.sum(filled, axis=0)
    assert real < slots <= 1.25 * real
    assert (bench.task.placement.compilations, len(sums)) == (2, 30)


def test_clients_that_train_every_weight_need_three_shapes_and_little_padding():
    shapes = packing.PassShapes.alone(16, 128)
    examples = 2 * flair_sizes(2000)
    passes = [
        assignments
        for count in examples.tolist()
        for assignments in packing.pack([count], [0], shapes)
    ]
    sizes = [packing.size_of(assignments, shapes) for assignments in passes]
    assert len(set(sizes)) == 3
    assert examples.sum() < sum(sizes) <= 1.25 * examples.sum()


@pytest.mark.parametrize("error", fake_cards.OUT_OF_MEMORY)
def test_running_out_of_memory_in_mid_round_shrinks_the_pass_and_loses_nothing(monkeypatch, error):
    bench, step, traced = Bench(small.vectors(), compile="always"), Table._step, []

    def cramped(self, chunk, rows, inputs, *rest):
        traced.append(inputs.indices.shape[0])
        return step(self, chunk, rows, inputs, *rest)

    monkeypatch.setattr(Table, "_step", cramped)
    expected = bench.one_at_a_time(range(8))
    add = Table._contribute

    def full(self, *arguments):
        if self.shapes.sizes[-1] > 2:
            raise error
        return add(self, *arguments)

    monkeypatch.setattr(Table, "_contribute", full)
    small.assert_same(
        bench.total(range(8), bench.new_trainer(physical_batch_size=8)), expected, 1e-5
    )
    assert traced == [8, 4, 2]


def test_no_compiled_program_of_a_round_writes_a_variable(monkeypatch):
    """XLA would free its buffer twice if the program ran out of memory."""
    programs = fake_cards.compiled_programs(monkeypatch)
    Bench(small.vectors(), compile="always", physical_batch_size=2).total(range(8))
    assert [fake_cards.writes_variables(program) for program in programs] == [False, False]


def test_bfloat16_stays_close_clips_exactly_and_treats_a_client_alike_in_any_cohort(monkeypatch):
    monkeypatch.setattr("filmfed.training.task.why_not_bfloat16", lambda *_: None)
    settings = COMPILED | {"adaptation": "film", "clip": 0.01}
    exact = Bench(images(), **settings | {"compile": "never"}).total([0])["head.weight"]
    bench = Bench(images(), mixed_precision=True, **settings)
    alone = [bench.total([client]) for client in range(4)]
    assert 0 < np.linalg.norm(alone[0]["head.weight"] - exact) < 0.05 * np.linalg.norm(exact)
    for update in alone:
        norm = np.linalg.norm(np.concatenate([*map(np.ravel, update.values())], dtype="f8"))
        assert norm == pytest.approx(0.01, rel=1e-6, abs=0)
    summed = {name: sum(update[name] for update in alone) for name in alone[0]}
    small.assert_same(bench.total(range(4)), summed, 1e-8)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("shape", [(3, 3, 512, 512), (1_000_001,)])
def test_no_update_passes_the_clip_by_a_millionth(xla, shape):
    """Equal entries round the same way, which is the worst case for a long sum."""

    def clipped_sum(update, clip):
        clipping = clipping_of(update, tf.ones(1), tf.ones(1), clip)
        return ClippedSum(Layout({"w": tf.TensorSpec(shape)})).sums(update, clipping)

    add = tf.function(clipped_sum, jit_compile=xla, autograph=False)
    for entry in np.random.default_rng(0).uniform(0.1, 10, 4):
        update = {"w": tf.fill([1, *shape], np.float32(entry))}
        clipped = add(update, tf.constant(0.5))["w"]
        assert np.linalg.norm(np.ravel(clipped).astype("f8")) == pytest.approx(0.5, rel=1e-6, abs=0)


def test_streamed_images_train_as_resident_ones_do():
    settings = COMPILED | {"adaptation": "head", "augment": True}
    bench = Bench(images(), Placement((HOST,), xla=True, resident_bytes=0), **settings)
    small.assert_same(bench.total(range(4)), bench.one_at_a_time(range(4)), 2e-5)


def test_the_same_command_again_loads_its_programs_from_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FILMFED_CACHE", str(tmp_path / "my cache"))
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    np.savez(tmp_path / "data.npz", **small.vector_arrays())
    command = "-m filmfed.flags.launcher fl-train --data_path=data.npz --adaptation=head"
    command += " --epsilon=inf --total_rounds=3 --clients_per_round=4 --compile=always"

    def programs_after(folder):
        arguments = [sys.executable, *command.split(), f"--output_dir={folder}"]
        subprocess.run(arguments, cwd=tmp_path, check=True, timeout=300)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("my cache/programs/*/*")}

    first = programs_after("first")
    assert len(first) == 3  # XLA's own count: the step, the sum, and evaluation.
    assert programs_after("second") == first
