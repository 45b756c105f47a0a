"""`train`, `probe` and `sweep`: runs under example-level privacy, from a config to its result."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from filmfed.centralized import tuning
from filmfed.centralized.learner import Job
from filmfed.centralized.run import CentralTraining
from filmfed.console import each_warning_once, log
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset, Split
from filmfed.imagesets.few_shot import drawn
from filmfed.imagesets.inspection import summary
from filmfed.imagesets.loading import check_for_run, given_or_loaded
from filmfed.imagesets.partition import NO_SCORE, with_test_examples
from filmfed.imagesets.soundness import check_images
from filmfed.privacy.mechanisms.settings import Deployment, planned_mechanism, stored_mechanism
from filmfed.privacy.plan import Draw
from filmfed.runs import migrations
from filmfed.runs.charges import Charge
from filmfed.runs.history import Result
from filmfed.spec.auto import centralized as auto
from filmfed.spec.auto.choice import settled
from filmfed.spec.configs.centralized import SweepConfig, TrainConfig
from filmfed.spec.configs.probe import ProbeConfig
from filmfed.spec.grid import Point
from filmfed.spec.methods import DescentSpec
from filmfed.spec.request import Request
from filmfed.spec.run import CentralSpec
from filmfed.training.grid import grid_runner
from filmfed.training.identity import data_facts, draw_from
from filmfed.training.lifecycle import next_config, run_to_end
from filmfed.training.opening import open_run
from filmfed.training.search import ChargedSearch
from filmfed.training.spending import account_of
from filmfed.training.task import Task


def train(config: TrainConfig, dataset: Dataset | None = None) -> Result:
    """Trains a model under example-level privacy, by DP-SGD (Abadi et al., 2016) or a closed form.

    Args:
      config: The settings. The same ones again resume the run.
      dataset: In place of the data that the settings name.

    Returns:
      What it wrote to `result.json`.
    """
    return _run(Request("train", config), dataset)


def probe(config: ProbeConfig, dataset: Dataset | None = None) -> Result:
    """Trains a private head on a frozen extractor, or on feature vectors.

    Test accuracy is recorded after each epoch. The model is always that of the last one.

    Args:
      config: The settings. The same ones again resume the run.
      dataset: In place of the data that the settings name.

    Returns:
      What it wrote to `result.json`.
    """
    return _run(Request("probe", config), dataset)


@each_warning_once()
def sweep(config: SweepConfig) -> dict[str, Any]:
    """Runs or resumes `train` at every point of a grid, over several seeds.

    Args:
      config: The settings that all runs share, the grid and the number of seeds.

    Returns:
      What it wrote to `result.json`. Among its "runs", one that failed has an "error".
    """
    with open_run(Request("sweep", config)) as (folder, request):
        with grid_runner(folder, request, _run) as run_points:
            runs = run_points(request.points)
        return folder.finish({"runs": runs})


def _run(request: Request, given: Dataset | None = None) -> Result:
    with open_run(request, given) as (run, request):
        whole = given_or_loaded(given, request.spec.data)
        log.info(summary(whole))
        is_private = request.spec.is_private
        check_for_run(whole, is_private=is_private, by_user=False, is_begun=run.is_begun)
        request = settled(
            request, whole, run.resolved, functools.partial(auto.choose, dataset=whole)
        )
        spec: CentralSpec = request.spec
        dataset = with_test_examples(whole, spec.examples.test_fraction)
        splits = _splits(dataset, training_examples(spec, dataset, run.resolved))
        if not run.is_begun:
            check_images(splits.values())
        scores_undrawn = "test" in splits and not dataset.test
        data = data_facts(spec.data, whole, {"test": spec.examples.test_fraction or scores_undrawn})
        task = Task(spec.model, dataset, request.execution, seed=spec.seed, private=is_private)
        job = _job(spec, task, splits["train"], run.resolved, scores_undrawn=scores_undrawn)
        if not spec.search:
            return run_to_end(run, request, CentralTraining(job, splits, data))

        def training_at(point: Point, best: Any = None) -> CentralTraining:
            return CentralTraining(tuning.job_at(job, point), splits, data, best)

        if spec.search.is_charged:
            draw_point = functools.partial(tuning.draw_point, job)
            return run_to_end(run, request, ChargedSearch(spec, training_at, draw_point, steps=1))
        # This search reads the data, so the run begins before it does.
        tuning.import_optuna()
        early = next_config(run, request, training_at({}), has_plan=False)
        account_of(run, request, early).check(Charge.of(run.path, early, None))
        run.begin(early)
        best = tuning.best_trial(job, run.path, spec.search.trials)
        return run_to_end(run, request, training_at(best["settings"], best))


def training_examples(
    spec: CentralSpec, dataset: Dataset, resolved: Mapping[str, Any], times: int = 1
) -> Split:
    """Returns the examples that a run draws, or that many times as many.

    `resolved` is what the run worked out when it first began. It keeps the draw that it had.
    """
    by_class = bool(spec.examples.examples_per_class)
    keys = migrations.former_draw_keys(resolved, len(dataset.train), spec.seed, by_class=by_class)
    return drawn(dataset, spec.examples, spec.seed, times=times, keys=keys)


def _splits(dataset: Dataset, train: Split) -> dict[str, Split]:
    """Without a test split, the examples that were not drawn stand in for one."""
    splits = dataset.splits | {"train": train}
    if "test" not in splits and len(train) < len(dataset.train):
        splits["test"] = dataset.train.subset(~np.isin(dataset.train.rows, train.rows))
        log.info("Testing on the %s examples that were not drawn.", f"{len(splits['test']):,}")
    if len(splits) == 1:
        log.warning(NO_SCORE)
    return splits


def _job(
    spec: CentralSpec,
    task: Task,
    train: Split,
    resolved: Mapping[str, Any],
    *,
    scores_undrawn: bool,
) -> Job:
    job = Job.of(spec, task, train)
    if not (spec.search and spec.search.is_charged):  # That scales one trial's noise itself.
        job = dataclasses.replace(job, stated_noise=resolved.get("noise_multiplier"))
    if spec.examples.draws:
        job = dataclasses.replace(job, draw=draw_from(task.dataset, resolved))
    budget = spec.privacy
    if scores_undrawn and job.draw is Draw.FROM_PRIVATE_DATA and budget and spec.is_private:
        # Either takes a few percent of the budget at most.
        noise = 30 / budget.epsilon if budget.epsilon else 10 * (budget.noise_multiplier or 0)
        job = dataclasses.replace(job, score_noise=(noise,))
    if isinstance(spec.method, DescentSpec) and spec.method.banded:
        job = _with_banded_noise(job, spec.method, resolved)
    return job


def _with_banded_noise(job: Job, method: DescentSpec, resolved: Mapping[str, Any]) -> Job:
    if job.draw is Draw.FROM_PRIVATE_DATA:
        raise InputError(
            "Under banded noise, an example's position sets the steps in which it takes part, and "
            "one example can shift all the positions in a draw. Leave out --mechanism, or train on "
            "all the examples."
        )
    job = dataclasses.replace(job, draw=Draw.NONE)  # For that reason, ε is for the drawn alone.
    if stored := resolved.get("mechanism"):
        return dataclasses.replace(job, mechanism=stored_mechanism(stored))
    assert method.banded
    population = len(job.train)
    deployment = Deployment.under(
        job.spec.privacy,
        settings=method.banded,
        population=population,
        sample_size=method.batch_size_for(population),
        steps=method.epochs * method.steps_per_epoch(population),
        size=sum(weight.size for weight in job.classifier.initial_weights().values()),
        seed=job.spec.seed,
    )
    return dataclasses.replace(job, mechanism=planned_mechanism("banded", deployment))
