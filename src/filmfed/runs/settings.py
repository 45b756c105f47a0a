"""Settings that every long command shares."""

import dataclasses

from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderSettings(Settings):
    """Run"""

    output_dir: str | None = setting(
        None,
        "The folder for the run's results. To continue an interrupted run, repeat its command or "
        "use `resume`. Default: runs/COMMAND-HASH.",
        may_change=True,
    )
    seconds_per_checkpoint: float = setting(
        15.0, "The least time between two checkpoints.", at_least=0, may_change=True
    )
    tensorboard: bool = setting(False, "Also write metrics for TensorBoard.", may_change=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    """Workers"""

    workers: int = setting(
        0,
        "The number of Ray workers. 0 means none, or with --ray_address one for each GPU or node.",
        at_least=0,
        may_change=True,
    )
    threads_per_worker: int | None = setting(
        None,
        "The number of threads in each worker. By default the cores are shared equally.",
        at_least=1,
        may_change=True,
    )
    ray_address: str | None = setting(
        None, "The address of a Ray cluster to join, as HOST:PORT.", may_change=True
    )

    @property
    def uses_ray(self) -> bool:
        """Whether the run starts or joins Ray."""
        return bool(self.workers or self.ray_address)


def bytes_of_rows(steps: int) -> int:
    """Returns the least memory that a run's metrics take, at one row for each step."""
    return 200 * steps
