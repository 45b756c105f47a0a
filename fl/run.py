"""The federated engine's part in the life of a run."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filmfed.console import log
from filmfed.fl.closed_form import ClosedFormHead, check_fits, fit_once
from filmfed.fl.config import AuditConfig
from filmfed.fl.engine.client_states import ClientStates
from filmfed.fl.evaluation.scoring import Scoring
from filmfed.fl.parts import Progress
from filmfed.fl.planning.cost import recorded_communication
from filmfed.fl.round import Round
from filmfed.fl.server import Server
from filmfed.fl.simulation import Simulation
from filmfed.models.saving.trained import save_trained
from filmfed.privacy.auditing.canaries import Canaries
from filmfed.privacy.guarantee import Guarantee, rounded_up
from filmfed.privacy.plan import Draw
from filmfed.privacy.secret import Secret
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.noised_scores import RecordScores
from filmfed.runs.run_folder import RunFolder
from filmfed.training.facts import public_facts
from filmfed.training.lifecycle import Training
from filmfed.training.loop import Row, has_stopped, median_seconds, run_steps

_PERSONALIZATION = {"personalize_epochs": 0, "personalize_learning_rate": None}  # By default.
_UNNOISED = ("clients", "non_finite_clients", "train_loss", "bytes_up", "bytes_down", "seconds")


class FederatedTraining(Training):
    unit = "round"

    def __init__(self, simulation: Simulation, resolved: dict[str, Any]) -> None:
        config = self._config = simulation.config
        self._simulation, self.steps, self.data = simulation, config.rounds, simulation.data_facts()
        self._canaries = Canaries(config, config.seed) if isinstance(config, AuditConfig) else None
        canaries = len(self._canaries or ())
        self.sampler, self.plan = simulation.planned(resolved=resolved, canaries=canaries)
        if config.uses_closed_form:
            check_fits(simulation)
        self._weights = simulation.classifier.initial_weights()
        self._scoring.check(self._weights)
        self._head: ClosedFormHead | None = None
        self._server: Server | None = None
        self._stopped_after: int | None = None

    @functools.cached_property
    def _scoring(self) -> Scoring:
        return Scoring(self._simulation)

    def fixed_facts(self) -> dict[str, Any]:
        return self._simulation.fixed_facts()

    def description(self) -> dict[str, Any]:
        return self._simulation.description()

    def rescored(self, folder: Path, result: dict[str, Any]) -> dict[str, Any]:
        asked = {name: getattr(self._config, name) for name in _PERSONALIZATION}
        if asked == _PERSONALIZATION | {name: result[name] for name in asked if name in result}:
            return result
        simulation, weights = self._simulation.with_stored_model(folder)
        return result | Scoring(simulation).final(weights) | asked

    def record_scores(self, folder: Path) -> dict[str, RecordScores]:
        return held_out_scores(self._simulation, folder, self.data.held_out)

    def train(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> list[Row]:
        users, placement = len(self._simulation.federation.clients), self._simulation.placement
        log.info("Training on %s, with %d clients.", placement, users)
        if self._config.uses_closed_form:
            self._start_from_closed_form(run, secret)
        if self.steps:
            return self._run_rounds(run, secret, epsilon_after)
        run.write_metrics([{"round": 0, **self._scoring.row(self._weights)}])
        return []

    def _start_from_closed_form(self, run: RunFolder, secret: Secret) -> None:
        simulation = self._simulation
        self._head = head = fit_once(run, simulation, self.plan, secret, self._canaries)
        self._weights |= head.weights
        classifier = dataclasses.replace(simulation.classifier, normalization=head.normalization)
        self._simulation = dataclasses.replace(simulation, classifier=classifier)
        self._scoring = Scoring(self._simulation)

    def _run_rounds(
        self, run: RunFolder, secret: Secret, epsilon_after: Callable[[int], Row]
    ) -> list[Row]:
        config, simulation, plan = self._config, self._simulation, self.plan
        noise = secret.branch("rounds")
        self._server = server = simulation.server(self.sampler, plan, self._weights, noise)
        states, starts_anew = None, False
        if simulation.training.kept.size:
            checkpoint, path = run.restore(), run.checkpoints.client_states
            done = checkpoint.step if checkpoint else 0
            # What clients kept was deleted when the run first ended.
            if starts_anew := bool(done and run.result()):
                log.info("Clients' kept states, and the server's share of them, start from zero.")
                path.unlink(missing_ok=True)
                path.touch(mode=0o600)
            states = ClientStates(path, done)

        def annotate(done: int) -> Row:
            row, interval = epsilon_after(done), config.rounds_per_eval
            if done == self.steps or (interval and done % interval == 0):
                row |= self._scoring.row(server.optimizer.weights)
            return row

        sees_messages = bool(plan and plan.mechanism.exposes_messages)
        with simulation.rounds(
            server, self.sampler, secret, states, self._canaries, sees_messages=sees_messages
        ) as rounds:
            resumable = _Resumable(rounds, self._canaries, starts_anew)
            should_stop = self._ask_callback if simulation.parts.callback else None
            rows = run_steps(run, resumable, self.steps, "round", annotate, _status, should_stop)
        self._weights = {name: value.numpy() for name, value in server.optimizer.weights.items()}
        self._stopped_after = len(rows) if has_stopped(rows) else None
        return rows

    def _ask_callback(self, rows: list[Row]) -> bool:
        callback, server = self._simulation.parts.callback, self._server
        assert callback and server
        hidden = set(_UNNOISED if self.plan else ())
        if self._config.is_private and self._config.validation_clients and not self.data.is_public:
            hidden |= {name for row in rows for name in row if name.startswith("validation_")}
        history = [{name: x for name, x in row.items() if name not in hidden} for row in rows]
        weights = {name: value.numpy() for name, value in server.optimizer.weights.items()}
        return bool(callback(Progress(len(rows), history, weights)))

    def guarantee(self, segments: Sequence[int]) -> Guarantee | None:
        is_seeded = self._config.noise_seed is not None
        guarantee = self.plan and self.plan.guarantee(segments, seeded=is_seeded)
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
        return with_public_facts(guarantee, self._simulation, self.sampler.uses_order)

    def save_model(self, folder: Path) -> None:
        save_trained(folder, self._simulation.task, self._simulation.classifier, self._weights)

    def result(self, rows: list[Row]) -> dict[str, Any]:
        task = self._simulation.task
        if failed := sum(row["non_finite_clients"] for row in rows):
            log.warning("%d client updates were not finite, and counted as zero.", failed)
        if abandoned := sum(bool(row.get("abandoned")) for row in rows):
            log.warning("%d rounds had too few honest clients, and were abandoned.", abandoned)
        result = {
            **self._scoring.final(self._weights),
            "communication": recorded_communication(
                self._config, task, rows, self._server, self._head
            ),
            "non_finite_clients": failed,
            "abandoned_rounds": abandoned,
            "stopped_after": self._stopped_after,
            **{name: getattr(self._config, name) for name in _PERSONALIZATION},
            "seconds_per_round": median_seconds(rows),
            "compilations": task.placement.compilations,
        }
        if self._canaries:
            users = len(self._simulation.federation.clients)
            # Only the rounds that the model kept are observed, so they are held to their own ε.
            stated = self.plan.epsilon() if self.plan else math.inf
            found = self._canaries.audit(stated, self._config.delta_for(users))
            result["audit"] = dataclasses.asdict(found)
        return result


def with_public_facts(guarantee: Guarantee, simulation: Simulation, in_order: bool) -> Guarantee:
    """Adds what the guarantee assumes of the clients and the parts."""
    federation, config = simulation.federation, simulation.config
    if simulation.parts.mechanism:
        guarantee = guarantee.noting("The mechanism is your own: ε is true only if its event is.")
    if config.client_dropout:
        guarantee = guarantee.noting("Clients that drop out are charged as if they had answered.")
    draws = []
    if federation.synthetic:
        guarantee = guarantee.noting("The users are made up by --partition, not real people.")
        draws = [f"--partition={config.partition}"]
    elif config.num_clients and simulation.draw is Draw.NONE:
        draws = [f"--num_clients={config.num_clients}"]
    dataset, users = simulation.task.dataset, len(federation.clients)
    return guarantee.given(public_facts(dataset, users, draws, turns_by_id=in_order))


def held_out_scores(
    simulation: Simulation, folder: Path, splits: Sequence[str]
) -> dict[str, RecordScores]:
    """Scores a finished run's model on each user of these splits."""
    simulation, weights = simulation.with_stored_model(folder)
    scoring = Scoring(simulation)
    return {split: scoring.by_record(split, weights) for split in splits}


@dataclasses.dataclass(frozen=True)
class _Resumable:
    """The `Trainer` of the shared loop. With `forgets_shared`, the rule's slots start from zero."""

    rounds: Round
    canaries: Canaries | None
    forgets_shared: bool

    def step(self, index: int) -> Row:
        return self.rounds.step(index)

    def state(self) -> tuple[Arrays, Arrays]:
        self.rounds.client_states.commit()
        arrays, secrets = self.rounds.server.state()
        return arrays | (self.canaries.state() if self.canaries else {}), secrets

    def restore(self, checkpoint: Checkpoint) -> None:
        arrays, server = checkpoint.arrays | checkpoint.secrets, self.rounds.server
        if self.canaries:
            self.canaries.restore(arrays, server.encoding.encoded.size)
            arrays = {name: x for name, x in arrays.items() if name not in self.canaries.state()}
        zeros = server.shared
        server.restore(arrays)
        if self.forgets_shared:
            server.shared = zeros


def _status(row: Row) -> str:
    return f"ε ≤ {rounded_up(row['epsilon'])}" if "epsilon" in row else "not private"
