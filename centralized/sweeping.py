"""`sweep`: `train` at every point of a grid, over several seeds."""

from typing import Any

from filmfed.centralized.config import SweepConfig, TrainConfig
from filmfed.centralized.training import train
from filmfed.runs.run_folder import open_run
from filmfed.training.grid import config_at, grid_points, grid_runner
from filmfed.training.identity import named_data


def sweep(config: SweepConfig) -> dict[str, Any]:
    """Runs or resumes every point. One that fails is listed with its "error"."""
    points = grid_points(config.grid, TrainConfig)
    with open_run(config, "sweep", may_grow=["epochs", "epsilon"]) as folder:
        for point in points:  # Refuses bad values before any work.
            config_at(config, TrainConfig, point, folder.path).check_budget_is_stated()
        folder.begin(folder.next_config(named_data(config)))
        with grid_runner(train, folder.as_begun(config), TrainConfig, folder.path) as run_points:
            return folder.finish({"runs": run_points(points)})
