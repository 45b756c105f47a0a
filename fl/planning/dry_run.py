"""`fl-train --dry_run`: every check and choice of a run, without the run."""

from typing import TYPE_CHECKING

from filmfed.fl.config import FederatedConfig
from filmfed.fl.parts import Parts
from filmfed.fl.training import MAY_GROW, load_simulation
from filmfed.imagesets.dataset import Dataset
from filmfed.runs.charges import Charge
from filmfed.runs.run_folder import open_run
from filmfed.training.identity import given_data
from filmfed.training.lifecycle import next_config, planned_guarantee
from filmfed.training.spending import account_of

if TYPE_CHECKING:
    from filmfed.fl.planning.forecast import Forecast


def dry_run(config: FederatedConfig, dataset: Dataset | None = None) -> "Forecast":
    """Plans the run that `train` would make, and times a little of it. It spends no privacy.

    Args:
      config: The settings. If their folder holds a run, the plan is to carry that one on.
      dataset: In place of the config's data.

    Returns:
      The guarantee, the memory and the time to expect. The run's folder is not made or changed.
    """
    data = given_data(config, dataset)
    with open_run(config, "fl-train", MAY_GROW, data=data) as run:
        simulation = load_simulation(run.as_begun(config), dataset, Parts(), run.resolved)
        from filmfed.fl.planning.forecast import forecast
        from filmfed.fl.run import FederatedTraining

        training, done = FederatedTraining(simulation, run.resolved), run.ledger.released
        planned, _ = planned_guarantee(run, training)
        next_one = next_config(run, training)
        total = account_of(run, next_one).check(Charge.of(run.path, next_one, planned))
        return forecast(simulation, training, run.path, planned, total, done)
