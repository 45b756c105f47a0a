"""What a run would spend, from a short rehearsal that releases nothing and keeps no weights."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.backend import tf
from filmfed.fl.round import ClientSide
from filmfed.fl.server import Server
from filmfed.fl.simulation import Simulation, local_trainer, server_of
from filmfed.fl.traffic import BYTES_A_NUMBER, Traffic, head_traffic
from filmfed.imagesets.dataset import Images, Split
from filmfed.imagesets.partition import Clients
from filmfed.keys import generator
from filmfed.models.feature_cache import feature_cache
from filmfed.privacy.guarantee import Guarantee
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs.charges import Total
from filmfed.runs.run_folder import peak_rss_mb
from filmfed.spec.configs.federated import FederatedConfig

_LONG_ENOUGH = 1.0  # Seconds, for a part of a cohort to stand for the whole.
_GROWTH = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecast:
    """What a run would spend. Times are for one process, without evaluation or closed form.

    Attributes:
      config: The settings, with what `auto` chose.
      folder: Where the run would go.
      device: What it would train on.
      population: The training clients.
      parameters: The trained weights.
      rounds_left: All of the rounds, unless the folder holds some.
      privacy: What the finished run would state.
      account: The total that all the runs on its data would then have, unless that is public.
      bytes_up_per_client: What a client sends in a round, or in the closed form alone.
      bytes_down_per_client: What it receives in the same.
      memory_bytes: The rehearsal's peak, and the state of correlated noise.
      noise_state_bytes: That state alone. Checkpoints hold a copy.
      client_state_bytes: The disk space, once every client has kept something.
      images_to_cache: Those whose features the cache lacks, counting each view.
      cache_bytes: The size of those features.
      caching_seconds: The time to compute them.
      seconds_per_round: The time of a round, or None without rounds.
    """

    config: FederatedConfig
    folder: Path
    device: str
    population: int
    parameters: int
    rounds_left: int
    privacy: Guarantee | None
    account: Total | None
    bytes_up_per_client: int
    bytes_down_per_client: int
    memory_bytes: int
    noise_state_bytes: int
    client_state_bytes: int
    images_to_cache: int
    cache_bytes: int
    caching_seconds: float
    seconds_per_round: float | None


def rehearse(simulation: Simulation, plan: Plan | None) -> dict[str, Any]:
    """Times a little of a run, and returns the fields of its `Forecast` that are about its cost."""
    classifier = simulation.classifier
    users = len(simulation.federation.clients)
    weights = classifier.initial_weights()
    traffic = head_traffic(simulation)
    seconds = None
    noise_state = 0
    kept = 0
    seconds_per_image = _seconds_per_image(simulation)
    if simulation.spec.total_rounds:
        server = server_of(simulation, plan, weights, Secret())
        traffic = Traffic(server.bytes_up or 0, server.bytes_down)
        kept = server.training.kept.size
        seconds = _seconds_of_clients(simulation, server) + _seconds_of_server(simulation, server)
        if plan:
            noise_state = plan.mechanism.state_bytes(server.encoding.encoded.size, plan.steps)
    images = sum(len(lacking) for lacking, _ in _uncached(simulation))
    return {
        "device": str(simulation.placement),
        "population": users,
        "parameters": sum(value.size for value in weights.values()),
        "bytes_up_per_client": traffic.up,
        "bytes_down_per_client": traffic.down,
        "memory_bytes": peak_rss_mb() * 2**20 + noise_state,
        "noise_state_bytes": noise_state,
        "client_state_bytes": BYTES_A_NUMBER * kept * users,
        "images_to_cache": images,
        "cache_bytes": BYTES_A_NUMBER * math.prod(classifier.feature_shape) * images,
        "caching_seconds": seconds_per_image * images,
        "seconds_per_round": seconds,
    }


def _seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _seconds_of_clients(simulation: Simulation, server: Server) -> float:
    """Times ever more of a cohort, until that takes long enough, and scales by the examples."""
    rounds = simulation.spec.rounds
    federation = simulation.federation
    cohort = rounds.clients_per_round
    positions = federation.clients.positions
    drawn = generator(simulation.spec.seed, "rehearsal").permutation(len(positions))
    sizes = np.minimum([len(own) for own in positions], rounds.client.max_examples)
    expected = cohort * (1 - rounds.mechanism.client_dropout) * sizes.mean()
    program = ClientSide(simulation.training, server.encoding, server.aggregation.summation)

    def seconds_of_first(count: int) -> float:
        # Only these clients' features are cached.
        train = federation.train.subset(np.concatenate([positions[c] for c in drawn[:count]]))
        assert train.clients is not None
        few = Clients.from_owners(train.clients)
        trainer = local_trainer(simulation, program, rounds.client, train, few)

        def train_all() -> None:
            total, _ = trainer.train(0, np.arange(count), server.broadcast(0), {})
            float(total.client_totals.clients)  # Waits for the device.

        train_all()  # It traces and compiles.
        return _seconds_of(train_all)

    count = min(_GROWTH, cohort)
    while (seconds := seconds_of_first(count)) < _LONG_ENOUGH and count < cohort:
        count = min(count * _GROWTH**2, cohort)
    return float(seconds * expected / sizes[drawn[:count]].sum())


def _seconds_of_server(simulation: Simulation, server: Server) -> float:
    """Times the server's step on a sum of zeros, so that no data is released."""
    zero = server.aggregation.summation.zero()
    clients = tf.constant(simulation.spec.rounds.clients_per_round, tf.float32)
    total = zero._replace(client_totals=zero.client_totals._replace(clients=clients))

    def step() -> None:
        server.step(server.aggregation.release(total), server.broadcast(0), share=0.0)

    step()
    return _seconds_of(step)


def _uncached(simulation: Simulation) -> Iterator[tuple[Split, int | None]]:
    """Yields, for each view that the run reads from the cache, the examples that it lacks."""
    spec = simulation.spec
    federation = simulation.federation
    task = simulation.task
    needed: list[tuple[Split | None, int | None]] = []
    reads_cache = not simulation.classifier.extractor
    has_views = spec.model.augment
    if spec.closed_form or (reads_cache and not has_views):
        needed.append((federation.train, None))
    if reads_cache and has_views:
        needed += [(federation.train, view) for view in range(spec.model.cached_views)]
    if reads_cache:
        needed += [(federation.validation, None), (federation.test, None)]
    for split, view in needed:
        if split and task.extractor and isinstance(split.source, Images):
            missing = feature_cache(task.extractor, split.source, view).missing(split.rows)
            yield split.subset(np.isin(split.rows, missing)), view


def _seconds_per_image(simulation: Simulation) -> float:
    """Times the caching of two passes, after one that traces. Returns 0 if that was all."""
    task = simulation.task
    pending = [each for each in _uncached(simulation) if len(each[0])]
    if not pending or not task.extractor:
        return 0.0
    lacking, view = max(pending, key=lambda each: len(each[0]))
    views = 0 if view is None else view + 1
    size = task.execution.physical_batch_size
    size = size or task.placement.images_per_pass(task.extractor.image_size)
    first, timed = np.split(np.arange(min(len(lacking), 3 * size)), [size])
    task.features(lacking.subset(first), views)
    if not len(timed):
        return 0.0
    return _seconds_of(lambda: task.features(lacking.subset(timed), views)) / len(timed)
