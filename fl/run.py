"""The federated engine's part in a run."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.console import log
from filmfed.fl.audited_round import AuditedRound
from filmfed.fl.closed_form import check_fits, fit_once
from filmfed.fl.engine.client_states import ClientStates
from filmfed.fl.evaluation.scoring import Scoring
from filmfed.fl.own_round import ChosenCohorts, FunctionRound, ReportingClientSide
from filmfed.fl.parts import Progress
from filmfed.fl.round import ClientSide, Round
from filmfed.fl.server import Server
from filmfed.fl.simulation import Simulation, check_client_states, cohort_trainer, server_of
from filmfed.fl.tff_round import TffRound, check_tff_engine
from filmfed.fl.traffic import recorded_communication
from filmfed.models.classifier import Classifier, Model
from filmfed.models.purity import blamed_on
from filmfed.privacy.auditing.canaries import Canaries
from filmfed.privacy.guarantee import Guarantee, rounded_up
from filmfed.privacy.mechanisms.contract import check_mechanism
from filmfed.privacy.plan import Draw, Plan
from filmfed.privacy.samplers import Sampler
from filmfed.privacy.secret import Secret
from filmfed.privacy.settings import DEFAULT_DELTA
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.run_folder import RunFolder
from filmfed.spec.plans import check_noise_can_be_split, federated_plan
from filmfed.training.identity import draw_from, public_facts
from filmfed.training.loop import Row, has_stopped, median_seconds, run_steps
from filmfed.training.search import Searchable

_UNNOISED = ("clients", "non_finite_clients", "train_loss", "bytes_up", "bytes_down", "seconds")


class FederatedTraining(Searchable):
    """A closed-form head, rounds, or the one and then the other.

    Args:
      simulation: The run's parts.
      data: What is known of its data.
      resolved: What it worked out when it first began.
    """

    unit = "round"

    def __init__(
        self, simulation: Simulation, data: DataFacts, resolved: Mapping[str, Any]
    ) -> None:
        spec, federation = simulation.spec, simulation.federation
        self._simulation = simulation
        self._spec = spec
        self._resolved = resolved
        self.task = simulation.task
        self.data = data
        self.steps = spec.total_rounds
        self.splits = federation.splits
        self.population = len(federation.clients)
        self._canaries = Canaries(spec.audit, spec.seed) if spec.audit else None
        self._draw = Draw.NONE
        if spec.clients.num_clients and not federation.synthetic:
            self._draw = draw_from(self.task.dataset, resolved)
        self._server: Server | None = None
        self._scoring: Scoring | None = None
        self._stopped_after: int | None = None

    def check_parts(self, plan: Plan | None) -> None:
        """Refuses, before anything is trained, the parts that would fail or void this plan."""
        simulation = self._simulation
        if self.task.execution.engine == "tff":
            check_tff_engine(simulation, plan)
        if self._spec.closed_form:
            check_fits(simulation)
        if self.steps:
            check_client_states(simulation, plan)
        Scoring(simulation).check(simulation.classifier.initial_weights())

    def check(self) -> None:
        """Refuses, before anything is trained, a run that would fail later."""
        check_noise_can_be_split(self._spec, self.plan)
        self.check_parts(self.plan)

    @functools.cached_property
    def _planned(self) -> tuple[Sampler, Plan | None]:
        simulation, parts = self._simulation, self._simulation.parts
        size = simulation.encoding().encoded.size if self.steps else 0
        if parts.sampler:
            ids = tuple(simulation.federation.clients.ids.tolist())
            return ChosenCohorts(self.population, 0, parts.sampler, ids), None
        if parts.mechanism:
            with blamed_on("The mechanism"):
                cohort = self._spec.rounds.clients_per_round
                check_mechanism(parts.mechanism, self.population, cohort, size)
        # A search scales the noise of one trial, and stores that.
        resolved = {} if self._spec.search else self._resolved
        return federated_plan(
            self._spec,
            self.population,
            size,
            mechanism=parts.mechanism,
            resolved=resolved,
            draw=self._draw,
        )

    @property
    def plan(self) -> Plan | None:
        """The run's noise and sampling. None if it neither clips nor adds noise."""
        return self._planned[1]

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> tuple[Model, list[Row]]:
        """Fits any closed-form head, and then runs or resumes any rounds."""
        simulation = self._simulation
        log.info("Training on %s, with %d clients.", simulation.placement, self.population)
        model = Model(simulation.classifier, simulation.classifier.initial_weights())
        if self._spec.closed_form:
            model = fit_once(run, simulation, self.plan, secret, self._canaries)
            simulation = dataclasses.replace(simulation, classifier=model.classifier)
            self._simulation = simulation
        scoring = self._scoring_of(model.classifier)
        if not self.steps:
            run.write_metrics([{"round": 0, **scoring.row(model.weights)}])
            return model, []

        server = server_of(simulation, self.plan, model.weights, secret.branch("rounds"))
        self._server = server

        def annotate(done: int) -> Row:
            row = epsilon_after(done)
            interval = self._spec.scoring.interval
            if done == self.steps or (interval and done % interval == 0):
                row |= scoring.row(server.optimizer.weights)
            return row

        states, starts_anew = _client_states(run, simulation)
        with self._rounds(simulation, server, self._planned[0], secret, states) as rounds:
            resumable = _Resumable(rounds, states, self._canaries, starts_anew)
            should_stop = self._ask_callback if simulation.parts.callback else None
            rows = run_steps(run, resumable, self.steps, "round", annotate, _status, should_stop)
        self._stopped_after = len(rows) if has_stopped(rows) else None
        return Model(model.classifier, server.weights()), rows

    def fit(self, plan: Plan, secret: Secret) -> Model:
        """Runs all the rounds of one trial of a search, and writes nothing."""
        simulation = self._simulation
        start = simulation.classifier.initial_weights()
        server = server_of(simulation, plan, start, secret.branch("rounds"))
        with self._rounds(
            simulation, server, plan.sampler, secret, ClientStates(None, 0)
        ) as rounds:
            for index in range(self.steps):
                rounds.step(index)
        return Model(simulation.classifier, server.weights())

    @contextlib.contextmanager
    def _rounds(
        self,
        simulation: Simulation,
        server: Server,
        sampler: Sampler,
        secret: Secret,
        states: ClientStates,
    ) -> Iterator[Round | TffRound]:
        if self.task.execution.engine == "tff":
            yield TffRound(simulation, server, sampler, secret)
            return
        aggregator = simulation.parts.aggregator_function
        kind = ReportingClientSide if aggregator else ClientSide
        client_side = kind(simulation.training, server.encoding, server.aggregation.summation)
        with contextlib.closing(states), cohort_trainer(simulation, client_side) as trainer:
            parts: dict[str, Any] = {
                "sampler": sampler,
                "dropout": self._spec.rounds.mechanism.client_dropout,
                "secret": secret,
                "trainer": trainer,
                "client_states": states,
                "server": server,
            }
            if aggregator:
                yield FunctionRound(**parts, aggregate=aggregator)
            elif self._canaries:
                yield AuditedRound(
                    **parts,
                    client_side=client_side,
                    canaries=self._canaries,
                    sees_messages=self.plan is not None and self.plan.mechanism.exposes_messages,
                )
            else:
                yield Round(**parts)

    def _ask_callback(self, rows: list[Row]) -> bool:
        callback = self._simulation.parts.callback
        server = self._server
        assert callback and server
        hidden = set(_UNNOISED if self.plan else ())
        if self._spec.is_private and "validation" in self.data.held_out and not self.data.is_public:
            hidden |= {name for row in rows for name in row if name.startswith("validation_")}
        history = [{name: x for name, x in row.items() if name not in hidden} for row in rows]
        answer = callback(Progress(len(rows), history, server.weights()))
        # A logger's `write` returns a count, which must not stop the run.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        """Returns the guarantee of the ledger's segments of rounds, or None without noise."""
        guarantee = self.plan.guarantee(segments) if self.plan else None
        if not guarantee:
            return None
        if not self.steps:  # So that the noise, rate and steps alone give this ε.
            guarantee = dataclasses.replace(guarantee, steps=1, one_off_noise_multipliers=())
            guarantee = guarantee.noting("The closed-form head's sums count together as one step.")
        if self._stopped_after:
            guarantee = guarantee.noting(
                f"A callback stopped the run after round {self._stopped_after}. ε is that of all "
                "the planned rounds, since the choice to stop may depend on what they showed."
            )
        return self.with_public_facts(guarantee)

    def with_public_facts(self, guarantee: Guarantee) -> Guarantee:
        """Returns the guarantee with what it assumes of the clients and of the user's parts."""
        spec = self._spec
        notes = []
        draws = []
        if self._simulation.parts.mechanism:
            notes.append(
                "The mechanism is your own: ε holds only if its event describes its noise."
            )
        if self.steps and spec.rounds.mechanism.client_dropout:
            notes.append("Clients that drop out count towards ε as if they had answered.")
        if self._simulation.federation.synthetic:
            notes.append("The users are made up by --partition, not real people.")
            draws.append(f"--partition={spec.clients.partition}")
        elif spec.clients.num_clients and self._draw is Draw.NONE:
            draws.append(f"--num_clients={spec.clients.num_clients}")
        in_order = self._planned[0].uses_order
        facts = public_facts(self.task.dataset, self.population, draws, turns_by_id=in_order)
        return guarantee.noting(*notes).given(facts)

    def scores(self, model: Model) -> dict[str, Any]:
        """Returns the model's exact scores by split, and how it was personalized for them."""
        return self._scoring_of(model.classifier).final(model.weights) | self._personalization()

    def _scoring_of(self, classifier: Classifier) -> Scoring:
        """Keeps the last one, so that the final scores need not compile the model again."""
        if self._scoring is None or self._scoring.classifier is not classifier:
            self._scoring = Scoring(dataclasses.replace(self._simulation, classifier=classifier))
        return self._scoring

    def _personalization(self) -> dict[str, Any]:
        client = self._spec.scoring.fine_tuning
        return {"personalization": dataclasses.asdict(client) if client else None}

    def rescored(self, folder: Path, result: dict[str, Any]) -> dict[str, Any]:
        """Returns a finished run's result, scored again if other personalization is asked for."""
        if result.get("personalization") == self._personalization()["personalization"]:
            return result
        return result | self.scores(self.task.stored_model(folder))

    def result(self, model: Model, rows: list[Row]) -> dict[str, Any]:
        """Returns the scores, the traffic, the speed and any audit."""
        if failed := sum(row["non_finite_clients"] for row in rows):
            log.warning("%d client updates were not finite, and counted as zero.", failed)
        if abandoned := sum(bool(row.get("abandoned")) for row in rows):
            log.warning("%d rounds had too few honest clients, and were abandoned.", abandoned)
        result = {
            **self.scores(model),
            "communication": recorded_communication(self._simulation, rows, self._server),
            "non_finite_clients": failed,
            "abandoned_rounds": abandoned,
            "stopped_after": self._stopped_after,
            "seconds_per_round": median_seconds(rows),
            "compilations": self.task.placement.compilations,
        }
        if self._canaries:
            # Only the rounds that the model kept are observed, so they are held to their own ε.
            stated = self.plan.epsilon() if self.plan else math.inf
            delta = self.plan.delta if self.plan else DEFAULT_DELTA
            result["audit"] = dataclasses.asdict(self._canaries.audit(stated, delta))
        return result


def _client_states(run: RunFolder, simulation: Simulation) -> tuple[ClientStates, bool]:
    """Returns the store of what clients keep, and whether a finished run has deleted that."""
    if not simulation.training.kept.size:
        return ClientStates(None, 0), False
    checkpoint = run.restore()
    path = run.checkpoints.client_states
    done = checkpoint.step if checkpoint else 0
    starts_anew = done > 0 and bool(run.result())
    if starts_anew:
        log.info("Clients' kept states, and the server's share of them, start from zero.")
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)
    return ClientStates(path, done), starts_anew


@dataclasses.dataclass(frozen=True)
class _Resumable:
    """The `Trainer` of the shared loop. With `forgets_shared`, the rule's slots start from zero."""

    rounds: Round | TffRound
    client_states: ClientStates
    canaries: Canaries | None
    forgets_shared: bool

    def step(self, index: int) -> Row:
        return self.rounds.step(index)

    def state(self) -> tuple[Arrays, Arrays]:
        self.client_states.commit()
        arrays, secrets = self.rounds.server.state()
        return arrays | (self.canaries.state() if self.canaries else {}), secrets

    def restore(self, checkpoint: Checkpoint) -> None:
        arrays = checkpoint.arrays | checkpoint.secrets
        server = self.rounds.server
        if self.canaries:
            self.canaries.restore(arrays, server.encoding.encoded.size)
            arrays = {name: x for name, x in arrays.items() if name not in self.canaries.state()}
        zeros = server.shared
        server.restore(arrays)
        if self.forgets_shared:
            server.shared = zeros


def _status(row: Row) -> str:
    return f"ε ≤ {rounded_up(row['epsilon'])}" if "epsilon" in row else "not private"
