"""`fl-sweep`: a grid of federated runs, the few-shot paper's two stages, or a search inside ε."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from filmfed.console import each_warning_once, quiet
from filmfed.errors import InputError
from filmfed.fl.parts import Parts
from filmfed.fl.planning.dry_run import dry_run
from filmfed.fl.training import load_simulation, run_with
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.loading import given_or_loaded
from filmfed.imagesets.settings import DataSettings, PartitionSettings
from filmfed.models.metrics import headline
from filmfed.runs.budget_levels import budget_level
from filmfed.runs.history import Result
from filmfed.runs.stored import RESULT
from filmfed.spec.configs.federated import FederatedConfig, FederatedSweepConfig
from filmfed.spec.grid import Point, grid_points, joined, place_of
from filmfed.spec.plans import check_noise_can_be_split
from filmfed.spec.request import Request
from filmfed.spec.run import FederatedSpec
from filmfed.training.fingerprints import own_modules
from filmfed.training.grid import (
    Run,
    RunPoints,
    announce_idle_flags,
    grid_runner,
    over_seeds,
    request_at,
)
from filmfed.training.opening import open_run

if TYPE_CHECKING:
    from filmfed.fl.planning.forecast import Forecast

_RATES = (0.01, 0.05, 0.1)
_SMALL_SET_SERVER_RATES = (0.05, 0.1, 0.5)
_PRIVATE_RATE_DIVISORS = (2, 10, 50, 100)
_SMALL_SET_QUANTILES = (0.1, 0.5, 0.8)
_DATA = (*DataSettings.names(), *PartitionSettings.names())
_NO_VALIDATION = (
    "This sweep chooses on validation data, and the data has none. "
    "Hold some clients out with --validation_clients."
)
_FREE_OF_COST = (
    "server_learning_rate",
    "server_learning_rate_decay",
    "server_momentum",
    "client_learning_rate",
    "client_learning_rate_decay",
    "client_momentum",
    "client_clipnorm",
    "client_epochs_per_round",
    "client_batch_size",
    "max_elements_per_client",
    "proximal_strength",
    "l2_norm_clip",
    "target_unclipped_quantile",
    "clip_learning_rate",
)


@each_warning_once()
def sweep(config: FederatedSweepConfig, dataset: Dataset | None = None, **parts: Any) -> Result:
    """Runs or resumes every point of a grid over its seeds, and chooses on any validation data.

    Args:
      config: The settings that all runs share, the grid and the number of seeds.
      dataset: In place of the config's data.
      **parts: As `train` takes them. Every run gets the same.

    Returns:
      The contents of `result.json`: all "runs", and in "best_by_budget" the best point at each ε
      and on each data set of the grid. If there is just one such point, it is also the "best".
      Under `config.tune_grid`, a run has the values that it tried in "tuned", and "is_beaten" if
      others won. The `history` is a DataFrame of every run's rounds, beside that run's settings.
      With `config.charge_tuning` (Papernot and Steinke, 2022) it is the result of the best run
      alone, and its "tuning" has the settings.
    """
    own = Parts.of(**parts)
    request = own.request("fl-sweep", config)
    if config.charge_tuning:
        return _charged_sweep(request, dataset, own)
    trials = _trials(request)
    shared = _checked_data(request, dataset)
    like_flair = bool(shared and shared.multi_label)
    with open_run(request, dataset, own.fingerprints) as (folder, request):
        train = functools.partial(run_with, own, dataset)
        modules = own_modules(own.named())
        with grid_runner(folder, request, train, modules) as run_points:
            if config.tune_grid:
                runs = [run for cell in request.points for run in _tuned(cell, trials, run_points)]
                candidates = [run for run in runs if not run["is_beaten"]]
            elif config.grid:
                runs = candidates = run_points(request.points)
            elif request.asked.value_of("paper_grid"):
                runs, candidates = _papers_grid(request.spec, like_flair, run_points)
            else:
                runs = candidates = run_points(_rates(like_flair))
        winners = best_points(candidates, config.epsilon)
        best = winners[0] if len(winners) == 1 else None
        result = folder.finish({"runs": runs, "best": best, "best_by_budget": winners})
        each = [(Path(run["output_dir"]), run["settings"]) for run in runs]
        return Result(result, folder.path, each)


class CellForecast(NamedTuple):
    """What the runs at one point of a sweep's grid would spend.

    Attributes:
      cell: The point's value on each axis.
      runs: The number of its runs, with those of `tune_grid`.
      runs_left: How many of them have not finished.
      each: The forecast of one run from its start, which stands for all of them.
    """

    cell: dict[str, Any]
    runs: int
    runs_left: int
    each: "Forecast"


def forecasts(config: FederatedSweepConfig) -> Iterator[CellForecast]:
    """Yields the forecast of each point of a sweep's grid in turn. It spends no privacy."""
    if config.charge_tuning or not (config.grid or config.tune_grid):
        raise InputError(
            "--dry_run plans a sweep with --grid or --tune_grid, and without --charge_tuning. "
            "For one run of any other sweep, use `fl-train --dry_run`."
        )
    request = Request("fl-sweep", config)
    trials = _trials(request)
    _checked_data(request, None)
    with open_run(request) as (folder, request):
        announce_idle_flags(request)
        for cell in request.points:
            planned = over_seeds(request, [joined(cell, trial) for trial in trials])
            runs = [request_at(request, point, folder.path).config for point in planned]
            finished = sum(Path(run.value_of("output_dir"), RESULT).exists() for run in runs)
            count = len(trials) + config.seeds - 1
            with quiet():
                each = dry_run(cast(FederatedConfig, runs[0]))
            yield CellForecast(place_of(cell), count, max(0, count - finished), each)


def _trials(request: Request) -> list[Point]:
    """Returns the points of --tune_grid. They must share one ε, or more budget would win."""
    trials = grid_points(request.config.value_of("tune_grid"), FederatedConfig, "tune_grid")
    tuned = {name for trial in trials for name in trial}
    if unequal := tuned.difference(_FREE_OF_COST):
        raise InputError(
            f"--tune_grid chooses within one ε, and cannot vary {min(unequal)}. Make that an axis "
            f"of --grid. It can vary {', '.join(_FREE_OF_COST)}."
        )
    axes = {name for point in request.points for name in (*point, *place_of(point))}
    if twice := axes & {*tuned, *place_of(trials[0])}:
        raise InputError(f"Vary {min(twice)} in --grid or in --tune_grid, not in both.")
    for trial in trials:  # A bad value is refused before any run.
        request.config.changed(**trial)
    return trials


def _checked_data(request: Request, dataset: Dataset | None) -> Dataset | None:
    """Returns the data that all runs share, unless the grid varies it."""
    config, spec = request.config, request.spec
    varies = {name for point in request.points for name in point}
    if {"data_path", "dataset_name"} & varies:
        if dataset:
            raise InputError("Give `dataset`, or vary the data in the grid, not both.")
        return None
    shared = given_or_loaded(dataset, spec.data, federated=True)
    chooses = config.value_of("tune_grid") or not config.value_of("grid")
    holds_out = spec.clients.validation_clients or "validation_clients" in varies
    if chooses and not (shared.validation or holds_out):
        raise InputError(_NO_VALIDATION)
    return shared


def _tuned(cell: Point, trials: Sequence[Point], run_points: RunPoints) -> list[Run]:
    """Runs every trial at one point of the grid with the first seed, and the best with the rest."""
    tried = run_points([joined(cell, trial) for trial in trials], slice(1))
    scores = {at: _mean_score([run], "validation") for at, run in enumerate(tried)}
    scored = {at: score for at, score in scores.items() if score is not None}
    if not scored and not all("error" in run for run in tried):
        raise InputError(_NO_VALIDATION)
    best = max(scored, key=scored.__getitem__, default=None)
    runs = list(enumerate(tried))
    if best is not None:
        runs += [(best, run) for run in run_points([joined(cell, trials[best])], slice(1, None))]
    return [
        run | {"cell": place_of(cell), "tuned": trials[at], "is_beaten": best not in (at, None)}
        for at, run in runs
    ]


def _charged_sweep(request: Request, dataset: Dataset | None, parts: Parts) -> Result:
    """Draws its trials from the grid. Without one, it searches both learning rates."""
    parts.check_against(request.spec)
    if parts.callback or (parts.mechanism and parts.mechanism.noises_at_clients):
        raise InputError(
            "A callback, or a server that is not trusted, would see every trial of a charged "
            "search. Leave it out, or tune without charge_tuning."
        )
    if unequal := set().union(*request.points).difference(_FREE_OF_COST):
        raise InputError(
            f"Every charged trial must cost the same, so --grid cannot vary {min(unequal)}. "
            f"It can vary {', '.join(_FREE_OF_COST)}."
        )
    with open_run(request, dataset, parts.fingerprints) as (run, request):
        request, simulation, data = load_simulation(run, request, dataset, parts)
        from filmfed.fl.run import FederatedTraining  # These load TensorFlow.
        from filmfed.training.lifecycle import run_to_end
        from filmfed.training.search import ChargedSearch, rate_near

        spec, points = simulation.spec, request.points

        def trial_at(point: Point) -> FederatedTraining:
            at_point = dataclasses.replace(simulation, spec=request.changed(**point).spec)
            return FederatedTraining(at_point, data, run.resolved)

        def draw_point(rng: np.random.Generator) -> Point:
            if points[0]:
                return points[int(rng.integers(len(points)))]
            return {
                "server_learning_rate": rate_near(spec.rounds.server.learning_rate, rng),
                "client_learning_rate": rate_near(spec.rounds.client.learning_rate, rng),
            }

        search = ChargedSearch(spec, trial_at, draw_point, spec.total_rounds)
        trial_at({}).check_parts(search.plan)
        for point in points:  # A refusal in the midst of the search would show what was drawn.
            check_noise_can_be_split(request.changed(**point).spec, search.plan)
        search.fixed_facts["grid"] = points if points[0] else []
        return run_to_end(run, request, search)


def _rates(like_flair: bool) -> list[Point]:
    return [
        {"server_learning_rate": server, "client_learning_rate": client}
        for server in (_RATES if like_flair else _SMALL_SET_SERVER_RATES)
        for client in _RATES
    ]


def _papers_grid(
    spec: FederatedSpec, like_flair: bool, run_points: RunPoints
) -> tuple[list[Run], list[Run]]:
    """Tunes both rates without privacy, and then lower server rates with it.

    Returns all the runs, and those of the last stage.
    """
    first = run_points([{"epsilon": math.inf} | point for point in _rates(like_flair)])
    winners = best_points(first, math.inf)
    if not winners or not spec.privacy:
        return first, first
    rates, clip = winners[0]["settings"], spec.rounds.adaptive_clip
    quantiles: Sequence[float] = [clip.quantile if clip else 0.0]
    if clip and not like_flair:
        quantiles = _SMALL_SET_QUANTILES
    second = run_points(
        [
            {
                "server_learning_rate": round(rates["server_learning_rate"] / divisor, 12),
                "client_learning_rate": rates["client_learning_rate"],
                "target_unclipped_quantile": quantile,
            }
            for divisor in _PRIVATE_RATE_DIVISORS
            for quantile in quantiles
        ]
    )
    return first + second, second


def best_points(runs: Sequence[Run], epsilon: float | None) -> list[Run]:
    """Returns the point that is best on validation data, for each budget and each data set.

    Only points whose seeds all finished count. Private held-out users choose through their noised
    scores, so the choice costs no further ε.

    Args:
      runs: Those of a sweep.
      epsilon: The --epsilon of the runs whose points do not set it.

    Returns:
      Each point's "settings", "epsilon" and "delta", its mean "validation" and "test" scores, and
      the number of "rivals" that it beat.
    """
    by_point: dict[tuple[Any, ...], list[Run]] = {}
    for run in runs:
        point = tuple(item for item in run["settings"].items() if item[0] != "seed")
        by_point.setdefault(point, []).append(run)

    rivals: dict[tuple[Any, ...], list[Run]] = {}
    for point, seeds in by_point.items():
        settings = dict(point)
        scores = {split: _mean_score(seeds, split) for split in ("validation", "test")}
        if scores["validation"] is not None:
            budget = _budget(seeds, settings.get("epsilon", epsilon))
            key = (*budget.values(), *map(settings.get, _DATA))
            rivals.setdefault(key, []).append({"settings": settings, **budget, **scores})
    return [
        max(points, key=lambda point: point["validation"]) | {"rivals": len(points) - 1}
        for points in rivals.values()
    ]


def _mean_score(seeds: Sequence[Run], split: str) -> float | None:
    scores = [run.get("noised_scores", {}).get(split) or run.get(split, {}) for run in seeds]
    return statistics.mean(headline(each)[1] for each in scores) if all(scores) else None


def _budget(seeds: Sequence[Run], asked: float | None) -> dict[str, float | None]:
    """The ε that was spent counts, since under --noise_multiplier other flags change it too."""
    guarantees = [run["privacy"] for run in seeds]
    if not all(guarantees):
        return {"epsilon": math.inf, "delta": None}
    spent, delta = (max(float(each[name]) for each in guarantees) for name in ("epsilon", "delta"))
    return {"epsilon": budget_level(spent, asked), "delta": delta}
