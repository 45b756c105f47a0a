"""A federated run, from its config to its result."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from filmfed.console import log
from filmfed.fl.config import AuditConfig, FederatedConfig
from filmfed.fl.parts import Metric, Parts, Progress
from filmfed.fl.planning import auto
from filmfed.fl.planning.plan import check_cohort
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.inspection import summary
from filmfed.imagesets.loading import check_for_run, given_or_loaded
from filmfed.imagesets.partition import NO_SCORE, federate
from filmfed.memory import require_memory
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.privacy.plan import Draw
from filmfed.runs.history import Result
from filmfed.runs.run_folder import open_run
from filmfed.runs.settings import bytes_of_rows
from filmfed.training.choice import as_chosen_before
from filmfed.training.facts import draw_from
from filmfed.training.identity import given_data, with_earlier_task
from filmfed.training.lifecycle import run_to_end

if TYPE_CHECKING:
    from filmfed.fl.clients.rule import ClientRule
    from filmfed.fl.codecs.codec import Codec
    from filmfed.fl.evaluation.held_out import Evaluator
    from filmfed.fl.simulation import Simulation
    from filmfed.models.adaptation import Adaptation

MAY_GROW = ("total_rounds", "epsilon")


def train(
    config: FederatedConfig,
    dataset: Dataset | None = None,
    *,
    mechanism: Mechanism | None = None,
    client_rule: "ClientRule | None" = None,
    codec: "Codec | None" = None,
    model: Any = None,
    backbone: Any = None,
    adaptation: "Adaptation | None" = None,
    loss: Callable[[Any, Any], Any] | None = None,
    evaluator: "Evaluator | None" = None,
    metrics: Mapping[str, Metric] | None = None,
    callback: Callable[[Progress], bool | None] | None = None,
    aggregator: Any = None,
    server_optimizer: Any = None,
) -> Result:
    """Runs or resumes federated training under user-level privacy (McMahan et al., 2018).

    Each keyword is a part of your own, in place of what the config chooses. It is tried on made-up
    data before training, and its code and state become part of the run's identity.

    Args:
      config: The settings.
      dataset: In place of the config's data, such as from `imagesets.from_arrays`.
      mechanism: A `privacy.Mechanism`. The run's ε is that of its event.
      client_rule: A `ClientRule`.
      codec: A `Codec`.
      model: A Keras model from images, [batch, side, side, 3] with pixels from 0 to 255, to
        logits. Its trainable variables are trained, in a copy.
      backbone: A Keras model from such images to features, which gets a linear head.
      adaptation: A `models.Adaptation`.
      loss: From labels and logits, [examples, classes], to one number an example.
      evaluator: From a `HeldOut` to further scores, as a dict.
      metrics: By name, functions from a held-out split's labels and logits to a number.
      callback: It gets a `Progress` after each round, and returns True to stop the run.
      aggregator: Any TFF aggregation factory. filmfed cannot account for it, so it needs
        `epsilon=math.inf`, and the run claims no privacy.
      server_optimizer: Any `tff.learning.optimizers.Optimizer`. The guarantee is unchanged.

    Returns:
      The contents of `result.json`, as a dict whose `history` is a DataFrame of the rounds.

    Raises:
      InputError: For a mistake in the settings or the data, or a part that breaks its contract.
    """
    parts = Parts.of(
        mechanism=mechanism,
        client_rule=client_rule,
        codec=codec,
        model=model,
        backbone=backbone,
        adaptation=adaptation,
        loss=loss,
        evaluator=evaluator,
        metrics=metrics,
        callback=callback,
        aggregator=aggregator,
        server_optimizer=server_optimizer,
    )
    return run_with(parts, dataset, config)


def audit(config: AuditConfig, dataset: Dataset | None = None, **parts: Any) -> Result:
    """`train` with canary clients, by the one-run audit of Steinke, Nasr and Jagielski (2023).

    Args:
      config: The settings of the run, and the numbers of canaries and guesses.
      dataset: In place of the config's data.
      **parts: As `train` takes them, such as a mechanism of your own to test.

    Returns:
      As `train` does. Its "audit" has a lower bound on ε, and a verdict.
    """
    config.check_guesses()
    return run_with(Parts.of(**parts), dataset, config, "fl-audit")


def run_with(
    parts: Parts, dataset: Dataset | None, config: FederatedConfig, command: str = "fl-train"
) -> Result:
    parts.check_against(config)
    data = given_data(config, dataset)
    with open_run(config, command, MAY_GROW, parts.fingerprints, data=data) as run:
        simulation = load_simulation(run.as_begun(config), dataset, parts, run.resolved)

        from filmfed.fl.run import FederatedTraining

        return run_to_end(run, FederatedTraining(simulation, run.resolved))


def load_simulation(
    config: FederatedConfig, given: Dataset | None, parts: Parts, resolved: Mapping[str, Any]
) -> "Simulation":
    """`resolved` is what the run worked out when it first began. The result's config is settled."""
    is_private = config.is_private
    require_memory(bytes_of_rows(config.rounds), f"--total_rounds={config.rounds}")
    config = with_earlier_task(config, resolved)
    dataset = given_or_loaded(given, config, federated=True)
    log.info(summary(dataset))
    check_for_run(dataset, is_private=is_private, by_user=True, is_begun=bool(resolved))
    if chosen := resolved.get("auto"):
        config = as_chosen_before(config, chosen)
    if config.is_automatic:
        federation, chosen = auto.choose(config, dataset, parts)
        config = dataclasses.replace(config, **chosen)
    else:
        federation = federate(dataset, config, config.seed)
    check_cohort(config, len(federation.clients))
    if not (federation.test or federation.validation):
        log.warning(NO_SCORE)
    if is_private and auto.would_do_better(config, len(federation.clients), parts):
        log.info(
            "With this few users, --algorithm=auto is usually far more accurate at the same ε."
        )

    # TensorFlow takes seconds to load, so it waits until the data has passed.
    from filmfed.fl.simulation import Simulation
    from filmfed.training.task import Task

    task = Task(config, dataset, seed=config.seed, private=is_private, parts=parts.model)
    draw = (
        draw_from(dataset, resolved)
        if config.num_clients and not federation.synthetic
        else Draw.NONE
    )
    return Simulation(config, federation, task, task.classifier, parts, given, chosen, draw)
