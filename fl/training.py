"""A federated run, from its config to its result."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from filmfed.console import log
from filmfed.fl.held_out import Evaluator, Metric
from filmfed.fl.parts import Parts, Progress
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.inspection import summary
from filmfed.imagesets.loading import check_for_run, given_or_loaded
from filmfed.imagesets.partition import NO_SCORE, federate
from filmfed.imagesets.soundness import check_images
from filmfed.memory import require_memory
from filmfed.privacy.mechanisms.mechanism import Mechanism
from filmfed.runs.disclosure import DataFacts
from filmfed.runs.history import Result
from filmfed.runs.run_folder import RunFolder
from filmfed.runs.settings import bytes_of_rows
from filmfed.spec.auto import federated as auto
from filmfed.spec.auto.choice import settled
from filmfed.spec.configs.federated import AuditConfig, FederatedConfig
from filmfed.spec.plans import check_cohort
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec
from filmfed.training.identity import data_facts
from filmfed.training.opening import open_run

if TYPE_CHECKING:
    from filmfed.fl.clients.rule import ClientRule
    from filmfed.fl.codecs.codec import Codec
    from filmfed.fl.simulation import Simulation
    from filmfed.models.adaptation import Adaptation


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
    evaluator: Evaluator | None = None,
    metrics: Mapping[str, Metric] | None = None,
    callback: Callable[[Progress], bool | None] | None = None,
    aggregator: Any = None,
    server_optimizer: Any = None,
    sampler: Callable[[int, list[str], np.random.Generator], Sequence[str]] | None = None,
) -> Result:
    """Runs or resumes federated training under user-level privacy (McMahan et al., 2018).

    Each keyword is a part of your own, in place of what the config chooses. Those that a
    guarantee or a score depends on are tried on made-up data before training. The code and state of
    all but a callback enter the run's identity. A part with a string attribute `fingerprint` is
    known by that string instead.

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
      callback: It gets a `Progress` after each round, and returns True to stop the run. Any
        other value lets it go on.
      aggregator: A function from the cohort's updates, an array of [clients, numbers] in the
        order of the clients' ids, to the server's update, [numbers]. With a codec, both are
        encoded. It is not called for an empty cohort. It may also be any TFF aggregation factory.
        filmfed cannot account for either, so they need `epsilon=math.inf`, and claim no privacy.
      server_optimizer: Any `tff.learning.optimizers.Optimizer`. The guarantee is unchanged.
      sampler: A function that chooses each cohort, and likewise needs `epsilon=math.inf`. It takes
        the number of finished rounds, the ids of all training clients and a NumPy generator, and
        returns some of those ids.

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
        sampler=sampler,
    )
    return run_with(parts, dataset, parts.request("fl-train", config))


def audit(config: AuditConfig, dataset: Dataset | None = None, **parts: Any) -> Result:
    """Runs `train` with canary clients: the one-run audit of Steinke et al. (2023).

    Args:
      config: The settings of the run, and the numbers of canaries and guesses.
      dataset: In place of the config's data.
      **parts: As `train` takes them, such as a mechanism of your own to test.

    Returns:
      As `train` does. Its "audit" has a lower bound on ε, and a verdict.
    """
    own = Parts.of(**parts)
    return run_with(own, dataset, own.request("fl-audit", config))


def run_with(parts: Parts, dataset: Dataset | None, request: Request) -> Result:
    """Runs or resumes one request, with the user's own parts and any data that was given."""
    parts.check_against(request.spec)
    with open_run(request, dataset, parts.fingerprints) as (run, request):
        request, simulation, data = load_simulation(run, request, dataset, parts)
        from filmfed.fl.run import FederatedTraining
        from filmfed.training.lifecycle import run_to_end

        training = FederatedTraining(simulation, data, run.resolved)
        training.check()
        return run_to_end(run, request, training)


def load_simulation(
    run: RunFolder, request: Request, given: Dataset | None, parts: Parts
) -> tuple[Request, "Simulation", DataFacts]:
    """Reads a run's data, lets `auto` choose, and loads the model.

    Args:
      run: Its folder.
      request: Its flags.
      given: The data, if it was given from Python.
      parts: The user's own.

    Returns:
      The request with `auto`'s choice, the run's parts, and what is known of its data.
    """
    spec: FederatedSpec = request.spec
    require_memory(bytes_of_rows(spec.total_rounds), f"--total_rounds={spec.total_rounds}")
    dataset = given_or_loaded(given, spec.data, federated=True)
    log.info(summary(dataset))
    check_for_run(dataset, is_private=spec.is_private, by_user=True, is_begun=run.is_begun)
    choose = functools.partial(
        auto.choose, dataset=dataset, model=parts.model, mechanism=parts.mechanism
    )
    request = settled(request, dataset, run.resolved, choose)
    spec = request.spec
    federation = federate(dataset, spec.clients, spec.seed)
    if spec.total_rounds:
        check_cohort(spec.rounds, len(federation.clients))
    if not run.is_begun:
        check_images(federation.splits.values())
    if not (federation.test or federation.validation):
        log.warning(NO_SCORE)
    if (
        spec.is_private
        and not run.is_begun
        and auto.would_do_better(request, len(federation.clients))
    ):
        log.info(
            "With this few users, --algorithm=auto is usually far more accurate at the same ε."
        )

    # TensorFlow takes seconds to load, so it waits until the data has passed.
    from filmfed.fl.simulation import Simulation
    from filmfed.training.task import Task

    execution, is_private = request.execution, spec.is_private
    task = Task(
        spec.model, dataset, execution, seed=spec.seed, private=is_private, parts=parts.model
    )
    held_out = {"test": spec.clients.test_fraction, "validation": spec.clients.validation_clients}
    simulation = Simulation(spec, federation, task, task.classifier, parts, given)
    return request, simulation, data_facts(spec.data, dataset, held_out)
