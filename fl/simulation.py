"""Puts a round together from its parts, in this process or over workers."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filmfed.devices.placement import Placement
from filmfed.errors import InputError
from filmfed.fl.audited_round import AuditedRound
from filmfed.fl.clients.contract import check_client_rule, placement_for
from filmfed.fl.clients.local_training import LocalTraining
from filmfed.fl.codecs.encoding import Encoding
from filmfed.fl.config import FederatedConfig
from filmfed.fl.engine.client_states import ClientStates
from filmfed.fl.engine.groups import GroupTrainer
from filmfed.fl.engine.program import ClientProgram, CohortTrainer
from filmfed.fl.engine.ray_trainer import RayTrainer
from filmfed.fl.engine.schedule import Schedule
from filmfed.fl.engine.table_trainer import TableTrainer
from filmfed.fl.parts import Parts
from filmfed.fl.planning.plan import federated_plan
from filmfed.fl.round import ClientSide, Round
from filmfed.fl.server import Server
from filmfed.fl.tff_bridge.aggregation import Aggregation, WeightedMean
from filmfed.fl.tff_bridge.optimizer import ServerOptimizer, build_server_optimizer
from filmfed.fl.tff_bridge.private_mean import PrivateMean
from filmfed.fl.tff_bridge.users_aggregator import UsersAggregation
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.loading import given_or_loaded
from filmfed.imagesets.partition import Federation, federate
from filmfed.models.classifier import Classifier, Normalization
from filmfed.models.purity import blamed_on
from filmfed.models.saving.trained import with_stored_weights
from filmfed.models.weights import Weights
from filmfed.privacy.auditing.canaries import Canaries
from filmfed.privacy.mechanisms.contract import check_mechanism
from filmfed.privacy.plan import Draw, Plan
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.runs.disclosure import DataFacts
from filmfed.training.fingerprints import own_modules
from filmfed.training.identity import data_facts
from filmfed.training.task import Task
from filmfed.training.workers import start_workers


@dataclasses.dataclass(frozen=True)
class Simulation:
    """A model, its clients, and the parts of their rounds.

    `dataset` is the one that was given as an object, if any was. Workers read any other themselves.
    `chosen` has the settings that `auto` chose, and `draw` says how the clients were drawn.
    """

    config: FederatedConfig
    federation: Federation
    task: Task
    classifier: Classifier
    parts: Parts = dataclasses.field(default_factory=Parts)
    dataset: Dataset | None = None
    chosen: dict[str, Any] | None = None
    draw: Draw = Draw.NONE

    @functools.cached_property
    def training(self) -> LocalTraining:
        rule = self.parts.client_rule_for(self.config)
        training = LocalTraining(rule, self.config, self.classifier.initial_weights())
        if self.parts.client_rule:
            check_client_rule(training)
        return training

    @functools.cached_property
    def placement(self) -> Placement:
        """Where clients train."""
        if self.parts.client_rule:
            return placement_for(self.training, self.task.placement)
        return self.task.placement

    def fixed_facts(self) -> dict[str, Any]:
        """What a resumed run must find unchanged."""
        data = self.federation
        identity = self.task.identity(data.train, data.validation, data.test)
        return identity | self.parts.tff_fingerprints

    def data_facts(self) -> DataFacts:
        config = self.config
        held_out = {"test": config.test_fraction, "validation": config.validation_clients}
        return data_facts(config, self.task.dataset, held_out)

    def with_stored_model(self, folder: Path) -> tuple["Simulation", Weights]:
        """Returns the simulation with a finished run's classifier, and that run's weights."""
        classifier, weights = with_stored_weights(folder, self.classifier)
        return dataclasses.replace(self, classifier=classifier), weights

    def description(self) -> dict[str, Any]:
        """What else `config.json` records of the data and the model."""
        described = self.task.description(self.config) | {
            "population": len(self.federation.clients)
        }
        return described | ({"auto": self.chosen} if self.chosen else {})

    def encoding(self, *, is_fixed: bool = False) -> Encoding:
        codec = self.parts.codec_for(self.config)
        return Encoding(codec, self.training.message, self.config.seed, is_fixed=is_fixed)

    def planned(self, **options: Any) -> tuple[Sampler, Plan | None]:
        """`federated_plan` with those options, once every part has passed its checks."""
        config, users, size = (
            self.config,
            len(self.federation.clients),
            self.encoding().encoded.size,
        )
        if own := self.parts.mechanism:
            with blamed_on("The mechanism"):
                check_mechanism(own, users, config.clients_per_round, size)
        sampler, plan = federated_plan(
            config, users, size, mechanism=own, draw=self.draw, **options
        )
        if plan and self.training.kept.size and not sampler.is_independent:
            raise InputError(
                "Where clients keep state, one client's turns must not depend on another's, as "
                f"they do under the {sampler.name} sampler. Use --sampler=poisson."
            )
        return sampler, plan

    def server(
        self, sampler: Sampler, plan: Plan | None, weights: Weights, noise: Secret
    ) -> Server:
        config, parts = self.config, self.parts
        # Noise can cancel over rounds only if it lies in the same coordinates in each.
        encoding = self.encoding(is_fixed=bool(plan and plan.mechanism.initial_state(1)))
        aggregation: Aggregation
        bytes_up: int | None = encoding.bytes_up
        if parts.aggregator is not None:
            aggregation, bytes_up = UsersAggregation(parts.aggregator, encoding.encoded), None
        elif plan:
            aggregation = PrivateMean(config, plan, encoding.encoded, noise)
            bytes_up = plan.mechanism.bytes_up(encoding.encoded.size, encoding.bytes_up)
        else:
            aggregation = WeightedMean(encoding.encoded)
        optimizer = parts.server_optimizer or build_server_optimizer(config)
        return Server(
            aggregation=aggregation,
            optimizer=ServerOptimizer(optimizer, weights, config.server_learning_rate_decay),
            training=self.training,
            encoding=encoding,
            share=sampler.size * (1 - config.client_dropout) / sampler.population,
            bytes_up=bytes_up,
        )

    @contextlib.contextmanager
    def rounds(
        self,
        server: Server,
        sampler: Sampler,
        secret: Secret,
        client_states: ClientStates | None = None,
        canaries: Canaries | None = None,
        *,
        sees_messages: bool = False,
    ) -> Iterator[Round]:
        """Without `client_states`, what clients keep ends with the context."""
        client_side = ClientSide(self.training, server.encoding, server.aggregation.summation)
        with contextlib.ExitStack() as stack:
            states = stack.enter_context(contextlib.closing(client_states or ClientStates(None, 0)))
            parts: dict[str, Any] = {
                "sampler": sampler,
                "dropout": self.config.client_dropout,
                "secret": secret,
                "trainer": stack.enter_context(self._trainer_anywhere(client_side)),
                "client_states": states,
                "server": server,
            }
            if canaries:
                yield AuditedRound(
                    **parts, client_side=client_side, canaries=canaries, sees_messages=sees_messages
                )
            else:
                yield Round(**parts)

    def cohort_trainer(self, program: ClientProgram) -> GroupTrainer | TableTrainer:
        """In this process."""
        inputs, placement = self.task.inputs(self.federation.train, training=True), self.placement
        route = TableTrainer if placement.xla else GroupTrainer
        return route(self.config, self.classifier, placement, self._schedule(), inputs, program)

    def _schedule(self) -> Schedule:
        config, seed = self.config, self.config.client_datasets_random_seed
        return Schedule(self.federation.clients, config, config.seed if seed is None else seed)

    @contextlib.contextmanager
    def _trainer_anywhere(self, program: ClientSide) -> Iterator[CohortTrainer]:
        if not self.config.uses_ray:
            yield self.cohort_trainer(program)
            return
        # Workers never learn the seed, but only whether their programs must be deterministic.
        stand_in = None if self.config.noise_seed is None else 0
        config, parts = dataclasses.replace(self.config, noise_seed=stand_in), self.parts
        normalization = self.classifier.normalization
        for_clients = Parts(model=parts.model, client_rule=parts.client_rule)
        build = functools.partial(
            _load_worker, config, self.dataset, for_clients, normalization, program
        )
        with start_workers(config, build, own_modules(parts.named())) as workers:
            yield RayTrainer(workers, self._schedule(), program.summation, self.task.placement)


def _load_worker(
    config: FederatedConfig,
    dataset: Dataset | None,
    parts: Parts,
    normalization: Normalization,
    program: ClientProgram,
) -> tuple[CohortTrainer, Placement]:
    dataset = given_or_loaded(dataset, config, federated=True)
    # The driver has checked for overlap with the pretraining data.
    task = Task(config, dataset, seed=config.seed, private=False, parts=parts.model)
    classifier = dataclasses.replace(task.classifier, normalization=normalization)
    simulation = Simulation(config, federate(dataset, config, config.seed), task, classifier, parts)
    return simulation.cohort_trainer(program), task.placement
