"""`attack`: membership inference against models trained as `train` would train them."""

import contextlib
import functools
from typing import Any

import numpy as np

from filmfed.centralized.attacks import lira
from filmfed.centralized.attacks.shadow_models import Collector, ShadowModels
from filmfed.console import log
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.inspection import summary
from filmfed.imagesets.soundness import check_images
from filmfed.privacy.guarantee import NOT_PRIVATE
from filmfed.runs.checkpoints import Arrays
from filmfed.runs.disclosure import DataFacts
from filmfed.spec.auto.choice import settled
from filmfed.spec.configs.centralized import AttackConfig
from filmfed.spec.request import Request
from filmfed.training.identity import description_of, identity_of
from filmfed.training.loop import run_steps
from filmfed.training.opening import open_run
from filmfed.training.workers import start_workers

_NOTE = "This is the ε of one shadow model. The attack's own scores and checkpoints are outside it."


def attack(config: AttackConfig, dataset: Dataset | None = None) -> dict[str, Any]:
    """Trains shadow models, attacks each with the others by LiRA, and pools the scores.

    Args:
      config: The settings of each model, and their number. The same ones again resume the attack.
      dataset: In place of the data that the settings name.

    Returns:
      What it wrote to `result.json`. Its "attack" has the AUC and the ROC curve of each form.
    """
    with (
        open_run(Request("attack", config), dataset) as (run, request),
        contextlib.ExitStack() as stack,
    ):
        spec, execution = request.spec, request.execution
        build = functools.partial(ShadowModels, spec, execution, dataset, run.resolved)
        shadows = build()
        task, recipe = shadows.task, shadows.recipe
        log.info(summary(task.dataset))
        if not run.is_begun:
            check_images([shadows.pool])
        request = settled(request, task.dataset, run.resolved)
        guarantee = recipe.guarantee([recipe.steps])
        begun = run.next_config(
            request.recorded(),
            DataFacts(is_public=task.dataset.is_public, keys=(), held_out=("validation",)),
            identity_of(task, shadows.pool),
            **description_of(task, spec.data),
            population=recipe.sampler.population,
            noise_multiplier=recipe.plan.noise_multiplier if recipe.plan else None,
        )
        run.begin(begun)
        needed = _shadow_models_needed(spec.shadow_models, recipe.sampler.population)
        if finished := run.result():
            return finished

        if not guarantee:
            log.warning(NOT_PRIVATE)
        log.info(
            "Training %d models on halves of %d examples, on %s.",
            len(shadows.members),
            len(shadows.inputs),
            task.placement,
        )
        train_blocks: Any = functools.partial(map, shadows.train_block)
        if execution.workers.uses_ray:
            workers = stack.enter_context(start_workers(execution.workers, build))
            train_blocks = functools.partial(workers.map, ShadowModels.train_block)
        collector = Collector(shadows, train_blocks)
        rows = run_steps(run, collector, len(shadows.blocks), "step")

        members, found = shadows.members, collector.found
        scores = lira.attack_scores(found["confidence"], members)
        facts = recipe.job.public_facts("the coins that halve the pool")
        return run.finish(
            {
                "attack": {name: lira.summary(values, members) for name, values in scores.items()},
                "shadow_models_needed": needed,
                "train": _mean_scores(found, members),
                "validation": _mean_scores(found, ~members),
                "test": None,
                "compilations": None if execution.workers.uses_ray else task.placement.compilations,
                "privacy": guarantee.noting(_NOTE).given(facts).to_dict() if guarantee else None,
                "examples_per_second": sum(row["examples"] for row in rows)
                / sum(row["seconds"] for row in rows),
            }
        )


def _shadow_models_needed(present: int, population: int) -> dict[str, int]:
    """Warns of each false-positive rate that needs more models, and returns how many it needs."""
    needed = {rate: lira.shadow_models_needed(rate, population) for rate in lira.RATES}
    lacking = {str(rate): count for rate, count in needed.items() if count > present}
    for rate, count in lacking.items():
        log.warning(
            "%d shadow models are too few for a TPR at %g%% FPR. That needs --shadow_models=%d, "
            "or more examples.",
            present,
            100 * float(rate),
            count,
        )
    return lacking


def _mean_scores(found: Arrays, chosen: np.ndarray) -> dict[str, float]:
    losses = np.logaddexp(0, -found["confidence"][chosen])
    return {"accuracy": found["right"][chosen].mean(), "loss": losses.mean()}
