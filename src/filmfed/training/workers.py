"""Ray workers that each hold one object, and are replaced when they die."""

import collections
import contextlib
import logging
import math
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import cloudpickle

from filmfed.console import WithoutRepeats, log
from filmfed.errors import InputError
from filmfed.extras import import_extra
from filmfed.runs.settings import WorkerSettings
from filmfed.threads import core_count

_MOST_DEATHS = 3  # On one task, or of one worker's successors before they answer.
_MINUTES_WITHOUT_WORKERS = 10


class _Host:
    """The Ray actor. It builds the worker's object at its first task, and keeps it."""

    def __init__(self, threads: int | None, directory: str) -> None:
        from filmfed.backend import tf

        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        if os.path.isdir(directory):  # So that relative paths mean what they do on the driver.
            os.chdir(directory)
        log.setLevel(logging.WARNING)
        log.addFilter(WithoutRepeats())
        self._held: Any = None

    def ping(self) -> None:
        """Returns once the worker has started."""

    def call(self, build: list[Any], task: Callable[[Any, Any], Any], item: Any) -> Any:
        """Runs a task. It returns the result and any error, which so reaches the driver as is."""
        try:
            if self._held is None:  # In a tuple, since the object itself may be None.
                self._held = (pickle.loads(_ray().get(build[0]))(),)
            return task(self._held[0], item), None
        except (InputError, OSError) as error:
            return None, error


class Workers:
    """A pool of Ray workers, which `start_workers` makes. Its `count` is their number.

    Ray's health checks report a host that has been cut off, by default in about a minute. A worker
    gets tasks only once it has answered a ping, so that none waits for a replacement which the
    remaining hosts have no room for.
    """

    def __init__(self, ray: Any, settings: WorkerSettings, build: bytes) -> None:
        self._ray = ray
        self._build = [ray.put(build)]  # In a list, so that Ray does not fetch it on every call.
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        self.count = settings.workers or gpus or sum(node["Alive"] for node in ray.nodes())
        self._threads = settings.threads_per_worker or max(1, int(resources["CPU"]) // self.count)
        self._options = {
            "num_cpus": 0,
            "num_gpus": 1 / math.ceil(self.count / gpus) if gpus else 0,
            "scheduling_strategy": "SPREAD",
        }
        errors = ray.exceptions  # A large result stays on its host, and can be lost with it.
        self._losses = (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError)
        self._has_lost_one = False
        self._actors = [self._new_actor() for _ in range(self.count)]
        self._pings = {actor.ping.remote(): worker for worker, actor in enumerate(self._actors)}
        self._unanswered = [0] * self.count

    def _new_actor(self) -> Any:
        return self._ray.remote(_Host).options(**self._options).remote(self._threads, os.getcwd())

    def map(self, task: Callable[[Any, Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Yields `task(held object, item)` for each item, in order and exactly once.

        A task whose worker dies runs again on another, and only that result is used.
        """
        waiting = collections.deque(range(len(items)))
        idle = collections.deque(sorted(set(range(self.count)) - set(self._pings.values())))
        running: dict[Any, tuple[int, int]] = {}
        finished: dict[int, Any] = {}
        deaths = [0] * len(items)
        for wanted in range(len(items)):
            while wanted not in finished:
                while waiting and idle:
                    index, worker = waiting.popleft(), idle.popleft()
                    call = self._actors[worker].call.remote(self._build, task, items[index])
                    running[call] = index, worker
                call = self._next_to_end(list(running))
                if call in self._pings:
                    idle.extend(self._answering(call))
                    continue
                index, worker = running.pop(call)
                try:
                    finished[index], error = self._ray.get(call)
                except self._losses:
                    deaths[index] += 1
                    self._replace(worker, deaths[index])
                    waiting.appendleft(index)
                    while idle:  # They may have gone with the same host.
                        self._ping(idle.pop())
                    continue
                if error:
                    raise error
                idle.append(worker)
            yield finished.pop(wanted)

    def _next_to_end(self, running: list[Any]) -> Any:
        """Waits until one of the running calls or a ping ends, and returns it."""
        is_stranded = self._has_lost_one and not running
        timeout = 60 * _MINUTES_WITHOUT_WORKERS if is_stranded else None
        ended, _ = self._ray.wait([*self._pings, *running], timeout=timeout)
        if not ended:
            raise InputError(
                "Every worker is lost, and the cluster has had no room for a new one for "
                f"{_MINUTES_WITHOUT_WORKERS} minutes. Restore its hosts, and run the same command "
                "again to carry on."
            )
        return ended[0]

    def _ping(self, worker: int) -> None:
        self._pings[self._actors[worker].ping.remote()] = worker

    def _answering(self, ping: Any) -> list[int]:
        """Returns the pinged worker in a list, or replaces a dead one and returns none."""
        worker = self._pings.pop(ping)
        try:
            self._ray.get(ping)
        except self._losses:
            self._unanswered[worker] += 1
            self._replace(worker, self._unanswered[worker])
            return []
        self._unanswered[worker] = 0
        return [worker]

    def _replace(self, worker: int, deaths: int) -> None:
        if deaths >= _MOST_DEATHS:
            raise InputError(
                f"{deaths} workers died in a row. Check that each has enough memory, "
                "and the same version of filmfed."
            ) from None
        log.warning("A worker died, or its host was cut off. Its work goes to another.")
        self._has_lost_one = True
        self._ray.kill(self._actors[worker])
        self._actors[worker] = self._new_actor()
        self._ping(worker)

    def stop(self) -> None:
        """Ends every worker's process."""
        for actor in self._actors:
            self._ray.kill(actor)


@contextlib.contextmanager
def start_workers(
    settings: WorkerSettings, build: Callable[[], Any], modules: Sequence[ModuleType] = ()
) -> Iterator[Workers]:
    """Yields a pool of workers, and stops them afterwards. It reuses a Ray that is running.

    Args:
      settings: The number of workers, their threads, and any cluster to join.
      build: Each worker calls it once, and holds the result for its tasks.
      modules: What `build` uses of these is sent with it, so other hosts need not have their files.
    """
    pickled = _pickled(build, modules)
    with contextlib.ExitStack() as stack:
        ray = _configured_ray(local=not settings.ray_address)
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(ray, settings)
        workers = Workers(ray, settings, pickled)
        stack.callback(workers.stop)
        log.info("Using %d Ray workers.", workers.count)
        yield workers


def _pickled(build: Callable[[], Any], modules: Sequence[ModuleType]) -> bytes:
    with contextlib.ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(build))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"Your parts or data cannot be sent to workers: {error}.") from None


def _configured_ray(local: bool) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if local:  # Despite its name, this binds Ray to loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return _ray()


def _ray() -> Any:
    return import_extra("ray", "ray", "A run with --workers or --ray_address")


def _connect(ray: Any, settings: WorkerSettings) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if settings.ray_address:
        try:
            ray.init(settings.ray_address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot join Ray at {settings.ray_address}: {error}") from None
        return
    # Even with the dashboard and statistics off, Ray's API server asks cloud metadata hosts
    # where it is running. Nothing here needs that server.
    with (
        _replaced(ray._private.node.Node, "start_api_server", lambda *_, **__: None),
        # If Ray was imported earlier, it has read its environment already.
        _replaced(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        ray.init(
            "local",
            num_cpus=core_count(),
            resources={"TPU": 0},  # Or, beside a TPU, it asks the same hosts.
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            **quiet,
        )


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)  # If Ray renames it, this fails before anything starts.
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
