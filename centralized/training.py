"""`train`: one centralized run under example-level privacy."""

import dataclasses
from collections.abc import Callable

from filmfed.centralized.config import TrainConfig
from filmfed.centralized.learner import Job, Learner
from filmfed.centralized.methods.audited_descent import AuditedDescent
from filmfed.centralized.methods.closed_form import LeastSquares, Prototypes
from filmfed.centralized.methods.descent import Descent
from filmfed.centralized.methods.whitened import WhitenedHead
from filmfed.centralized.running import run_method
from filmfed.centralized.tuning.charged import ChargedSearch
from filmfed.centralized.tuning.uncharged import tuned
from filmfed.errors import InputError
from filmfed.imagesets.dataset import Dataset
from filmfed.privacy.mechanisms.settings import (
    Deployment,
    MechanismSettings,
    planned_mechanism,
    stored_mechanism,
)
from filmfed.privacy.plan import Draw
from filmfed.runs.history import Result
from filmfed.runs.run_folder import RunFolder

METHODS: dict[str, Callable[[Job], Learner]] = {
    "dp_sgd": Descent,
    "prototypes": Prototypes,
    "least_squares": LeastSquares,
    "closed_form": WhitenedHead,
}


def train(config: TrainConfig, dataset: Dataset | None = None) -> Result:
    """Trains a model under example-level privacy, by DP-SGD (Abadi et al., 2016) or a closed form.

    Args:
      config: The settings. The same ones again resume the run.
      dataset: In place of the data that the settings name.

    Returns:
      What it wrote to `result.json`.
    """
    may_grow = () if config.tune_trials else ("epochs",)
    return run_method(
        config, "train", dataset, _chosen_method, prepare=_prepared, may_grow=may_grow
    )


def _chosen_method(job: Job) -> Learner:
    config = job.config
    assert isinstance(config, TrainConfig)
    if config.charges_tuning:
        return ChargedSearch(job, config)
    return AuditedDescent(job, config) if config.audit else METHODS[config.method](job)


def _prepared(job: Job, run: RunFolder, begin: Callable[[Job], None]) -> Job:
    """Returns the job with its mechanism, or with the settings that an uncharged search finds."""
    config = job.config
    assert isinstance(config, TrainConfig)
    if config.tune_trials and not config.charges_tuning:
        job = dataclasses.replace(job, uncovered="its settings were tuned outside ε")
        Descent(job)  # Refuses what it cannot do before the folder is begun.
        begin(job)
        return tuned(job, run, config.tune_trials)
    return job if config.mechanism == "gaussian" else _with_mechanism(config, job, run)


def _with_mechanism(config: TrainConfig, job: Job, run: RunFolder) -> Job:
    if job.draw is Draw.FROM_PRIVATE_DATA:
        raise InputError(
            "Banded noise gives examples their turns by position, which one example can shift for "
            "all others in a draw. Leave out --mechanism, or train on all the examples."
        )
    job = dataclasses.replace(job, draw=Draw.NONE)  # For that reason, ε is for the drawn alone.
    if stored := run.resolved.get("mechanism"):
        return dataclasses.replace(job, mechanism=stored_mechanism(stored))
    population = len(job.train)
    deployment = Deployment(
        settings=MechanismSettings(bands=config.bands),
        population=population,
        sample_size=config.batch_size_for(population),
        steps=config.epochs * config.steps_per_epoch(population),
        size=sum(weight.size for weight in job.classifier.initial_weights().values()),
        epsilon=job.config.epsilon,
        noise_multiplier=config.noise_multiplier,
        delta=job.config.delta_for(population),
        accountant=config.accountant,
        seed=config.seed,
    )
    return dataclasses.replace(job, mechanism=planned_mechanism(config.mechanism, deployment))
