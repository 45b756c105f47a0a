"""`fl-train --dry_run`: every check and choice of a run, without the run."""

from typing import TYPE_CHECKING

from filmfed.console import log
from filmfed.fl.parts import Parts
from filmfed.fl.training import load_simulation
from filmfed.imagesets.dataset import Dataset
from filmfed.runs.charges import Charge
from filmfed.spec.configs.federated import FederatedConfig
from filmfed.spec.request import Request
from filmfed.training.opening import open_run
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
    with open_run(Request("fl-train", config), dataset) as (run, request):
        request, simulation, data = load_simulation(run, request, dataset, Parts())
        from filmfed.fl.planning.forecast import Forecast, rehearse  # These load TensorFlow.
        from filmfed.fl.run import FederatedTraining
        from filmfed.training.lifecycle import next_config, planned_guarantee

        training = FederatedTraining(simulation, data, run.resolved)
        training.check()
        if request.execution.engine == "tff":
            log.warning(
                "The time and memory are those of --engine=batched. --engine=tff needs more."
            )
        planned, _ = planned_guarantee(run, request, training)
        next_one = next_config(run, request, training)
        return Forecast(
            config=request.effective_config(),
            folder=run.path,
            rounds_left=training.steps - run.ledger.released,
            privacy=planned,
            account=account_of(run, request, next_one).check(
                Charge.of(run.path, next_one, planned)
            ),
            **rehearse(simulation, training.plan),
        )
