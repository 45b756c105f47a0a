"""Puts a round together from its parts, in this process or over workers."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.fl.clients.contract import check_client_rule, placement_for
from filmfed.fl.clients.local_training import LocalTraining
from filmfed.fl.codecs.encoding import Encoding
from filmfed.fl.engine.groups import GroupTrainer
from filmfed.fl.engine.program import ClientProgram, CohortTrainer
from filmfed.fl.engine.ray_trainer import RayTrainer
from filmfed.fl.engine.schedule import Schedule
from filmfed.fl.engine.table_trainer import TableTrainer
from filmfed.fl.parts import Parts
from filmfed.fl.round import ClientSide
from filmfed.fl.server import Server
from filmfed.fl.tff_bridge.aggregation import Aggregation, WeightedMean
from filmfed.fl.tff_bridge.optimizer import ServerOptimizer, build_server_optimizer
from filmfed.fl.tff_bridge.private_mean import PrivateMean
from filmfed.fl.tff_bridge.users_aggregator import MapReduceSum, UsersAggregation
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.loading import given_or_loaded
from filmfed.imagesets.partition import Clients, Federation, federate
from filmfed.layout import Layout
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.purity import blamed_on
from filmfed.models.weights import Weights
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.spec.methods import ClientSpec
from filmfed.spec.run import Execution, FederatedSpec
from filmfed.training.fingerprints import own_modules
from filmfed.training.task import Task
from filmfed.training.workers import start_workers


@dataclasses.dataclass(frozen=True)
class Simulation:
    """A model, its clients, and the parts of their rounds.

    Attributes:
      spec: The run.
      federation: Its clients.
      task: Its backbone and data.
      classifier: The task's, with any statistics that a closed-form start has found.
      parts: The user's own.
      given_dataset: The data, if it was given from Python. Workers read any other themselves.
    """

    spec: FederatedSpec
    federation: Federation
    task: Task
    classifier: Classifier
    parts: Parts = dataclasses.field(default_factory=Parts)
    given_dataset: Dataset | None = None

    @functools.cached_property
    def training(self) -> LocalTraining:
        """The client rule, on this model. A user's own rule has passed its checks."""
        client = self.spec.rounds.client
        rule = self.parts.client_rule_for(client)
        training = LocalTraining(rule, client, self.classifier.initial_weights())
        if self.parts.client_rule:
            check_client_rule(training)
        return training

    @functools.cached_property
    def placement(self) -> Placement:
        """The devices on which clients train, and whether XLA compiles their steps."""
        if self.parts.client_rule:
            return placement_for(self.training, self.task.placement)
        return self.task.placement

    def encoding(self, *, is_fixed: bool = False) -> Encoding:
        """Returns the codec for the rule's messages. If fixed, it is alike in every round."""
        codec = self.parts.codec_for(self.spec.rounds.codec)
        return Encoding(codec, self.training.message, self.spec.seed, is_fixed=is_fixed)


def server_of(simulation: Simulation, plan: Plan | None, weights: Weights, noise: Secret) -> Server:
    """Returns a server that starts from these weights.

    Args:
      simulation: The run's parts.
      plan: Its noise. Without one, the server takes a plain mean or uses the user's aggregator.
      weights: The trained weights before the first round.
      noise: The source of the mechanism's noise.
    """
    rounds, parts = simulation.spec.rounds, simulation.parts
    # Noise can cancel over rounds only if it lies in the same coordinates in each.
    is_correlated = plan is not None and bool(plan.mechanism.initial_state(1))
    encoding = simulation.encoding(is_fixed=is_correlated)
    aggregation: Aggregation
    bytes_up: int | None = encoding.bytes_up
    if parts.aggregator is not None and not parts.aggregator_function:
        aggregation = _users_aggregation(parts.aggregator, encoding.encoded)
        bytes_up = None
    elif plan:
        aggregation = PrivateMean(rounds, plan, encoding.encoded, noise)
        bytes_up = plan.mechanism.bytes_up(encoding.encoded.size, encoding.bytes_up)
    else:
        aggregation = WeightedMean(encoding.encoded)
    optimizer = parts.server_optimizer or build_server_optimizer(rounds.server)
    return Server(
        aggregation=aggregation,
        optimizer=ServerOptimizer(optimizer, weights, rounds.server.decay),
        training=simulation.training,
        encoding=encoding,
        bytes_up=bytes_up,
    )


def _users_aggregation(factory: object, message: Layout) -> UsersAggregation:
    """Refuses a TFF factory that the engine cannot run. Its partial sums have fixed shapes."""
    with blamed_on("The aggregator"):
        aggregation = UsersAggregation(factory, message)
    assert isinstance(aggregation.summation, MapReduceSum)
    graphs = aggregation.summation.graphs
    accumulator = graphs.accumulate.input_specs[: len(graphs.zero.outputs)]
    if not all(spec.shape.is_fully_defined() for spec in accumulator):
        raise InputError(
            "The aggregator's accumulator must have a fixed shape, and cannot grow with the "
            "cohort. To see every update at once, give `aggregator` a function from an array of "
            "[clients, numbers] to one of [numbers]."
        )
    return aggregation


def check_client_states(simulation: Simulation, plan: Plan | None) -> None:
    """Refuses a client rule that keeps state, under a sampler for which that would void ε."""
    if plan and simulation.training.kept.size and not plan.sampler.is_independent:
        raise InputError(
            f"Under the {plan.sampler.name} sampler, adding one client changes when the others "
            "take part, and so changes the state that they keep. Use --sampler=poisson."
        )


def local_trainer(
    simulation: Simulation,
    program: ClientProgram,
    client: ClientSpec,
    split: Split,
    clients: Clients,
) -> GroupTrainer | TableTrainer:
    """Builds the trainer that runs a cohort on this machine's devices.

    Args:
      simulation: The model and the devices.
      program: What is run for each client.
      client: The epochs and the batches of local training.
      split: The examples.
      clients: Who owns which of them.
    """
    task, spec = simulation.task, simulation.spec
    arguments = (
        simulation.classifier,
        simulation.placement,
        Schedule(clients, client),
        task.inputs(split, training=True),
        program,
        task.execution.physical_batch_size,
    )
    if not simulation.placement.xla:
        return GroupTrainer(*arguments)
    if spec.total_rounds and spec.rounds.clients_per_round:
        return TableTrainer(*arguments, cohort_size=spec.rounds.clients_per_round)
    return TableTrainer(*arguments, cohort_size=len(clients))


@contextlib.contextmanager
def cohort_trainer(simulation: Simulation, program: ClientSide) -> Iterator[CohortTrainer]:
    """Yields the trainer of the run's cohorts, which is on workers if the run has any."""
    spec = simulation.spec
    task = simulation.task
    parts = simulation.parts
    if not task.execution.workers.uses_ray:
        yield _trainer_of_rounds(simulation, program)
        return
    # Workers never learn the seed, but only whether their programs must be deterministic.
    stand_in = None if task.execution.noise_seed is None else 0
    build = functools.partial(
        _load_worker,
        dataclasses.replace(spec, model=task.spec),  # It may be cut at a chosen layer.
        dataclasses.replace(task.execution, noise_seed=stand_in),
        simulation.given_dataset,
        Parts(model=parts.model, client_rule=parts.client_rule),
        simulation.classifier.normalization,
        program,
    )
    schedule = Schedule(simulation.federation.clients, spec.rounds.client)
    with start_workers(task.execution.workers, build, own_modules(parts.for_clients())) as workers:
        yield RayTrainer(workers, schedule, program.summation, task.placement)


def _trainer_of_rounds(simulation: Simulation, program: ClientProgram) -> CohortTrainer:
    federation = simulation.federation
    client = simulation.spec.rounds.client
    return local_trainer(simulation, program, client, federation.train, federation.clients)


def _load_worker(
    spec: FederatedSpec,
    execution: Execution,
    dataset: Dataset | None,
    parts: Parts,
    normalization: Normalization,
    program: ClientProgram,
) -> tuple[CohortTrainer, Placement]:
    dataset = given_or_loaded(dataset, spec.data, federated=True)
    # The driver has checked for overlap with the pretraining data.
    task = Task(spec.model, dataset, execution, seed=spec.seed, private=False, parts=parts.model)
    classifier = dataclasses.replace(task.classifier, normalization=normalization)
    federation = federate(dataset, spec.clients, spec.seed)
    simulation = Simulation(spec, federation, task, classifier, parts)
    return _trainer_of_rounds(simulation, program), task.placement
