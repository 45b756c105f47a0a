"""Grids of federated runs: the user's own, or the two stages of the few-shot paper."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filmfed.errors import InputError
from filmfed.fl.config import FederatedConfig, FederatedSweepConfig
from filmfed.fl.parts import Parts
from filmfed.fl.training import MAY_GROW, load_simulation, run_with
from filmfed.imagesets.dataset import Dataset
from filmfed.imagesets.loading import given_or_loaded
from filmfed.models.metrics import headline
from filmfed.runs.history import Result
from filmfed.runs.run_folder import open_run
from filmfed.training.fingerprints import own_modules
from filmfed.training.grid import Point, Run, config_at, grid_points, grid_runner
from filmfed.training.identity import given_data, named_data
from filmfed.training.lifecycle import run_to_end

_RATES = (0.01, 0.05, 0.1)
_SMALL_SET_SERVER_RATES = (0.05, 0.1, 0.5)
_PRIVATE_RATE_DIVISORS = (2, 10, 50, 100)
_SMALL_SET_QUANTILES = (0.1, 0.5, 0.8)
_FREE_OF_COST = (
    *("server_learning_rate", "server_learning_rate_decay", "server_momentum"),
    *("client_learning_rate", "client_learning_rate_decay", "client_momentum", "client_clipnorm"),
    *("client_epochs_per_round", "client_batch_size", "max_elements_per_client"),
    *("proximal_strength", "l2_norm_clip", "target_unclipped_quantile", "clip_learning_rate"),
)


def sweep(config: FederatedSweepConfig, dataset: Dataset | None = None, **parts: Any) -> Result:
    """Runs or resumes every point of a grid over its seeds, and chooses one on validation data.

    Args:
      config: The settings that all runs share, the grid and the number of seeds.
      dataset: In place of the config's data.
      **parts: As `train` takes them. Every run gets the same.

    Returns:
      The contents of `result.json`: all "runs", and the "best" point. Its `history` is a DataFrame
      of every run's rounds, beside that run's settings. With `config.charge_tuning` (Papernot and
      Steinke, 2022) it is the result of the best run alone, and its "tuning" has the settings.
    """
    own, points = Parts.of(**parts), grid_points(config.grid, FederatedConfig)
    varies = {name for point in points for name in point}
    if config.charge_tuning:
        return _charged_sweep(config, dataset, own, points if config.grid else [])
    if not {"epsilon", "noise_multiplier"} & varies:
        config.check_budget_is_stated()
    if dataset and {"data_path", "dataset_name"} & varies:
        raise InputError("Give `dataset`, or vary the data in the grid, not both.")
    if not {"data_path", "dataset_name", "validation_clients"} & varies:
        shared = given_or_loaded(dataset, config, federated=True)
        if not (shared.validation or config.validation_clients):
            raise InputError(
                "A sweep chooses on validation data, and this data has none. "
                "Hold some clients out with --validation_clients."
            )
    data = given_data(config, dataset)
    with open_run(config, "fl-sweep", MAY_GROW, own.fingerprints, data=data) as folder:
        for point in points:
            config_at(config, FederatedConfig, point, folder.path)  # Refuses bad values now.
        folder.begin(folder.next_config(named_data(config)))
        train, modules = functools.partial(run_with, own, dataset), own_modules(own.named())
        with grid_runner(train, config, FederatedConfig, folder.path, modules) as run_points:
            if config.grid:
                runs = candidates = run_points(points)
            elif folder.as_begun(config).paper_grid:
                runs, candidates = _papers_grid(config, shared.multi_label, run_points)
            else:
                runs = candidates = run_points(_rates(shared.multi_label))
        result = folder.finish({"runs": runs, "best": best_point(candidates)})
        each = [(Path(run["output_dir"]), run["settings"]) for run in runs]
        return Result(result, folder.path, each)


def _charged_sweep(
    config: FederatedSweepConfig, dataset: Dataset | None, parts: Parts, points: Sequence[Point]
) -> Result:
    parts.check_against(config)
    if parts.callback or (parts.mechanism and parts.mechanism.noises_at_clients):
        raise InputError(
            "A callback, or a server that is not trusted, would see every trial of a charged "
            "search. Leave it out, or tune without charge_tuning."
        )
    for point in points:
        if unequal := set(point).difference(_FREE_OF_COST):
            raise InputError(
                f"Every charged trial must cost the same, so --grid cannot vary {min(unequal)}. "
                f"It can vary {', '.join(_FREE_OF_COST)}."
            )
        dataclasses.replace(config, **point)  # Refuses bad values now.
    data = given_data(config, dataset)
    with open_run(config, "fl-sweep", ["epsilon"], parts.fingerprints, data=data) as run:
        config = run.as_begun(config)
        by_rdp = dataclasses.replace(config, accountant="rdp")
        simulation = load_simulation(by_rdp, dataset, parts, run.resolved)
        from filmfed.fl.sweeps.charged import ChargedSweep  # It loads TensorFlow.

        return run_to_end(run, ChargedSweep(config, simulation, points))


def _rates(like_flair: bool) -> list[Point]:
    return [
        {"server_learning_rate": server, "client_learning_rate": client}
        for server in (_RATES if like_flair else _SMALL_SET_SERVER_RATES)
        for client in _RATES
    ]


def _papers_grid(
    config: FederatedSweepConfig,
    like_flair: bool,
    run_points: Callable[[Sequence[Point]], list[Run]],
) -> tuple[list[Run], list[Run]]:
    """Both rates without privacy; then, with it, lower server rates. Returns all, and the last."""
    first = run_points([{"epsilon": math.inf} | point for point in _rates(like_flair)])
    best = best_point(first)
    if best is None or not config.clips:
        return first, first
    rates = best["settings"]
    second = run_points(
        [
            {
                "server_learning_rate": round(rates["server_learning_rate"] / divisor, 12),
                "client_learning_rate": rates["client_learning_rate"],
                "target_unclipped_quantile": quantile,
            }
            for divisor in _PRIVATE_RATE_DIVISORS
            for quantile in (
                _SMALL_SET_QUANTILES if config.quantile and not like_flair else [config.quantile]
            )
        ]
    )
    return first + second, second


def best_point(runs: Sequence[Run]) -> Run | None:
    """By mean validation score over seeds, among points whose seeds all finished.

    Private held-out users choose through their noised scores, so the choice costs no further ε.
    """
    by_point: dict[tuple[Any, ...], list[Run]] = {}
    for run in runs:
        point = tuple(item for item in run["settings"].items() if item[0] != "seed")
        by_point.setdefault(point, []).append(run)

    def mean(seeds: list[Run], split: str) -> float | None:
        scores = [run.get("noised_scores", {}).get(split) or run.get(split, {}) for run in seeds]
        return statistics.mean(headline(each)[1] for each in scores) if all(scores) else None

    scored = [
        {
            "settings": dict(point),
            "validation": mean(seeds, "validation"),
            "test": mean(seeds, "test"),
        }
        for point, seeds in by_point.items()
    ]
    finished: list[Run] = [point for point in scored if point["validation"] is not None]
    return max(finished, key=lambda point: point["validation"], default=None)
