"""Where a round of the compiled route spends its time: WORKLOAD DATA ROUNDS [NAME=VALUE ...].

Without a GPU, a second logical CPU is the device, so that reads from it can be told apart.
"""

import contextlib
import dataclasses
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from benchmarks import workloads
from benchmarks.filmfed_round import config_of, dataset_of
from filmfed import fl
from filmfed.backend import tf
from filmfed.devices import flat_function
from filmfed.devices.feeds.stored import at_pass
from filmfed.devices.placement import HOST, Placement
from filmfed.fl import round as federated_round
from filmfed.fl.engine.table import Chunk, Table

_BARE_STEPS = 10


@dataclasses.dataclass
class Round:
    """A round's figures. `on_device` is the time in compiled steps, and in waiting for them."""

    seconds: float = 0.0
    on_device: float = 0.0
    reads: int = 0
    images: int = 0
    slots: int = 0


class Watch:
    """Records the figures of each round."""

    def __init__(self) -> None:
        self.rounds: list[Round] = []
        self._plans: list[tuple[Table, Chunk, Any, range]] = []
        self._now = Round()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Patches the engine and TensorFlow, so that rounds are recorded within this context."""
        step, call = federated_round.Round.step, flat_function.call_flat
        eager = type(tf.constant(0)).__mro__[1]
        read, steps = eager._numpy, Table.steps

        def watched_round(rounds: federated_round.Round, index: int) -> Any:
            self._now, self._plans, started = Round(), [], time.perf_counter()
            row = step(rounds, index)
            self._now.seconds = time.perf_counter() - started
            finished, self._now = self._now, Round()
            for *_, (_, labels, assignments), passes in self._plans:
                finished.images += int(assignments.values.numpy()[passes, :, 1].sum())
                finished.slots += len(passes) * labels.values.shape[1]
            self.rounds.append(finished)
            return row

        def watched_steps(*arguments: Any) -> None:
            self._plans.append(arguments)
            steps(*arguments)

        def watched_call(traced: Any, tensors: list[tf.Tensor]) -> Any:
            return self._timed(lambda: call(traced, tensors))

        def watched_read(tensor: tf.Tensor) -> Any:
            if tensor.device.endswith(HOST):
                return read(tensor)
            self._now.reads += 1
            return self._timed(lambda: read(tensor))

        with (
            mock.patch.object(federated_round.Round, "step", watched_round),
            mock.patch.object(flat_function, "call_flat", watched_call),
            mock.patch.object(Table, "steps", watched_steps),
            mock.patch.object(eager, "_numpy", watched_read),
        ):
            yield

    def _timed(self, work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = work()
        self._now.on_device += time.perf_counter() - started
        return result

    def bare_rate(self) -> float:
        """Returns the images per second of the last round's largest step, repeated by itself."""
        table, chunk, plan, passes = max(self._plans, key=lambda call: call[2][1].values.shape[1])
        with tf.device(chunk[0].device):
            inputs, labels, assignments = at_pass(plan, passes[0])
            arguments = tf.gather(table._rows, assignments[:, 0]), inputs, labels, assignments
            table._compiled_step(chunk, *arguments)
            started = time.perf_counter()
            for _ in range(_BARE_STEPS):
                table._compiled_step(chunk, *arguments)
            tf.test.experimental.sync_devices()
        return _BARE_STEPS * len(labels) / (time.perf_counter() - started)


@contextlib.contextmanager
def on_a_device_of_its_own() -> Iterator[None]:
    """Makes a second logical CPU the device, unless there is a GPU."""
    if tf.config.list_physical_devices("GPU"):
        yield
        return
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with mock.patch.object(Placement, "detect", lambda *_: Placement(("/device:CPU:1",), xla=True)):
        yield


def main() -> None:
    workload, path, rounds, settings = workloads.arguments()
    watch = Watch()
    with tempfile.TemporaryDirectory() as scratch, on_a_device_of_its_own():
        config = config_of(
            workload, total_rounds=rounds, compile="always", output_dir=scratch, **settings
        )
        with watch.installed():
            result = fl.train(config, dataset_of(workload, path))
    later = watch.rounds[1:]
    images = sum(each.images for each in later)
    rate = images / sum(each.seconds for each in later)
    host_ms = [1e3 * (each.seconds - each.on_device) for each in later]
    found = {
        "compilations": result["compilations"],
        "padding": sum(each.slots for each in later) / images - 1,
        "median_host_ms": statistics.median(host_ms),
        "most_host_ms": max(host_ms),
        "most_reads": max(each.reads for each in later),
        "images_per_second": rate,
        "share_of_bare_step": rate / watch.bare_rate(),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
