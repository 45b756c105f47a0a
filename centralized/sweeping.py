"""`sweep`: `train` at every point of a grid, over several seeds."""

from typing import Any

from filmfed.centralized.config import SweepConfig, TrainConfig
from filmfed.centralized.training import train
from filmfed.experiments.grid import config_at, grid_points, grid_runner
from filmfed.experiments.run_folder import open_run

_KEPT = ("test", "validation", "privacy", "error")


def sweep(config: SweepConfig) -> dict[str, Any]:
    """Runs or resumes every point. One that fails is listed with its "error"."""
    seeds = range(config.seed, config.seed + config.seeds)
    grid = grid_points(config.grid, TrainConfig)
    points = [{**point, "seed": seed} for point in grid for seed in seeds]
    with open_run(config, "sweep", may_grow=["epochs"]) as folder:
        configs = [config_at(config, TrainConfig, point, folder.path) for point in points]
        configs[0].check_budget_is_stated()
        folder.begin()
        with grid_runner(train, config) as run_all:
            results = run_all(configs)
        runs = [
            {"output_dir": one.output_dir, "settings": point}
            | {key: result[key] for key in _KEPT if key in result}
            for point, one, result in zip(points, configs, results, strict=True)
        ]
        return folder.finish({"runs": runs})
