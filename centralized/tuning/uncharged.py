"""The few-shot paper's tuning: a 70/30 split and Optuna's TPE. It is not charged."""

import dataclasses
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from filmfed.centralized.learner import Job
from filmfed.centralized.methods.descent import Descent
from filmfed.console import progress_bar
from filmfed.files import read_json, to_json, write_atomically
from filmfed.imagesets.dataset import Split
from filmfed.imagesets.few_shot import hold_out
from filmfed.keys import generator
from filmfed.models.metrics import headline
from filmfed.models.prediction import Predictor
from filmfed.runs.run_folder import RunFolder

TRIALS = "trials.json"
CLIP_RANGE = (0.2, 10.0)
_HELD_OUT = 0.3

optuna.logging.set_verbosity(optuna.logging.WARNING)


def search_space(population: int, clips: bool) -> dict[str, BaseDistribution]:
    """The paper's Table 19."""
    space = {
        "epochs": IntDistribution(1, 200),
        "learning_rate": FloatDistribution(1e-7, 1e-2, log=True),
        "batch_size": IntDistribution(min(10, population), population),
    }
    return space | {"l2_norm_clip": FloatDistribution(*CLIP_RANGE)} if clips else space


def tuned(job: Job, run: RunFolder, count: int) -> Job:
    """The job at the best trial's settings. Finished trials are in the folder, and never rerun."""
    path, space = run.path / TRIALS, search_space(len(job.train), job.config.clips)
    trials: list[dict[str, Any]] = read_json(path) if path.exists() else []
    kept, held = hold_out(job.train, _HELD_OUT, job.config.seed)
    with progress_bar("Tuning", count, "trial", initial=len(trials)) as bar:
        while len(trials) < count:
            settings = _suggestion(trials, space, job.config.seed)
            score = _score(job, settings, kept, held, len(trials))
            trials.append({"settings": settings, "score": score})
            write_atomically(path, to_json(trials))
            bar.update()
    best = max(trials, key=lambda trial: trial["score"])
    note = f"The settings were chosen by {count} trials on the same examples, outside ε."
    return dataclasses.replace(
        job,
        config=dataclasses.replace(job.config, **best["settings"]),
        findings={"tuning": best},
        notes=(note,),
    )


def _suggestion(
    trials: list[dict[str, Any]], space: dict[str, BaseDistribution], seed: int
) -> dict[str, Any]:
    """A function of the trials so far, so that a resumed study goes on as it would have."""
    own_seed = int(generator(seed, "tuning", len(trials)).integers(2**31))
    sampler = optuna.samplers.TPESampler(seed=own_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(
        optuna.trial.create_trial(params=past["settings"], distributions=space, value=past["score"])
        for past in trials
    )
    return dict(study.ask(space).params)


def _score(job: Job, settings: dict[str, Any], kept: Split, held: Split, number: int) -> float:
    # The batch shrinks with the data, which keeps the sampling rate and the number of steps.
    batch_size = max(1, round(settings["batch_size"] * len(kept) / len(job.train)))
    settings = {**settings, "batch_size": batch_size}
    config = dataclasses.replace(job.config, **settings)
    secret = job.secret.branch("trial", number)
    trial = Descent(dataclasses.replace(job, config=config, train=kept, secret=secret)).fit()
    predictor = Predictor(trial.classifier, job.task.placement, config.physical_batch_size)
    scores = predictor.evaluate(trial.weights(), job.task.inputs(held))
    assert scores
    return headline(scores)[1]
