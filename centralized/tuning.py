"""What a centralized search varies, and the few-shot paper's search, which is outside ε."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from filmfed.centralized.learner import Job
from filmfed.centralized.methods.descent import Descent
from filmfed.console import progress_bar
from filmfed.extras import import_extra
from filmfed.files import read_json, to_json, write_atomically
from filmfed.imagesets.dataset import Split
from filmfed.imagesets.few_shot import hold_out
from filmfed.keys import generator
from filmfed.models.metrics import headline
from filmfed.spec.grid import Point
from filmfed.spec.methods import DescentSpec
from filmfed.training.search import rate_near

TRIALS = "trials.json"
_CLIP_RANGE = (0.2, 10.0)
_HELD_OUT = 0.3


def job_at(job: Job, point: Point) -> Job:
    """Returns the job with a trial's hyperparameters, which are named as their flags are."""
    method = job.spec.method
    assert isinstance(method, DescentSpec)
    rate = point.get("learning_rate", method.optimizer.learning_rate)
    method = dataclasses.replace(
        method,
        epochs=point.get("epochs", method.epochs),
        batch_size=point.get("batch_size", method.batch_size),
        clip=point.get("l2_norm_clip", method.clip),
        optimizer=dataclasses.replace(method.optimizer, learning_rate=rate),
    )
    return dataclasses.replace(job, spec=dataclasses.replace(job.spec, method=method))


def draw_point(job: Job, rng: np.random.Generator) -> Point:
    """Draws a charged trial's learning rate and clip, neither of which changes its privacy."""
    assert isinstance(job.spec.method, DescentSpec)
    return {
        "learning_rate": rate_near(job.spec.method.optimizer.learning_rate, rng),
        "l2_norm_clip": math.exp(rng.uniform(*np.log(_CLIP_RANGE))),
    }


def best_trial(job: Job, folder: Path, count: int) -> dict[str, Any]:
    """Runs the paper's search: Optuna's TPE, on a 70/30 split of the training examples.

    Args:
      job: The model to tune.
      folder: The run's folder. Finished trials are stored there, and are never run again.
      count: The number of trials.

    Returns:
      The "settings" and the "score" of the best trial.
    """
    path = folder / TRIALS
    trials: list[dict[str, Any]] = read_json(path) if path.exists() else []
    kept, held_out = hold_out(job.train, _HELD_OUT, job.spec.seed)
    with progress_bar("Tuning", count, "trial", initial=len(trials)) as bar:
        while len(trials) < count:
            settings = _suggestion(job, trials)
            score = _score(job, settings, kept, held_out, len(trials))
            trials.append({"settings": settings, "score": score})
            write_atomically(path, to_json(trials))
            bar.update()
    return max(trials, key=lambda trial: trial["score"])


def import_optuna() -> Any:
    """Returns Optuna, or says how to install it."""
    optuna = import_extra("optuna", "tuning", "A search outside ε")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def search_space(population: int, clips: bool) -> dict[str, Any]:
    """Returns the Optuna distribution of each hyperparameter, as in the paper's Table 19."""
    distributions = import_optuna().distributions
    space = {
        "epochs": distributions.IntDistribution(1, 200),
        "learning_rate": distributions.FloatDistribution(1e-7, 1e-2, log=True),
        "batch_size": distributions.IntDistribution(min(10, population), population),
    }
    if clips:
        space["l2_norm_clip"] = distributions.FloatDistribution(*_CLIP_RANGE)
    return space


def _suggestion(job: Job, trials: list[dict[str, Any]]) -> Point:
    """Returns the next point. It depends only on past trials, so a resumed search repeats it."""
    optuna = import_optuna()
    space = search_space(len(job.train), clips=job.spec.privacy is not None)
    own_seed = int(generator(job.spec.seed, "tuning", len(trials)).integers(2**31))
    sampler = optuna.samplers.TPESampler(seed=own_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(
        optuna.trial.create_trial(params=past["settings"], distributions=space, value=past["score"])
        for past in trials
    )
    return dict(study.ask(space).params)


def _score(job: Job, settings: Point, kept: Split, held_out: Split, number: int) -> float:
    # The batch shrinks with the data, which keeps the sampling rate and the number of steps.
    batch_size = max(1, round(settings["batch_size"] * len(kept) / len(job.train)))
    trial = job_at(job, settings | {"batch_size": batch_size})
    secret = job.secret.branch("trial", number)
    model = Descent(dataclasses.replace(trial, train=kept, secret=secret)).fit()
    scores = job.task.predictor(model.classifier).evaluate(model.weights, job.task.inputs(held_out))
    assert scores
    return headline(scores)[1]
