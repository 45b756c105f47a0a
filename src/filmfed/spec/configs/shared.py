"""Groups of flags that several commands have."""

import dataclasses

from filmfed.runs.settings import FolderSettings
from filmfed.settings import Settings, setting

DEFAULT_REFINEMENT_STEPS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(FolderSettings):
    """Run"""

    seed: int = setting(
        0,
        "The seed of splits, shuffling and initial weights. It has no effect on the noise.",
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RefinementSettings(Settings):
    """Closed form"""

    refinement_steps: int | None = setting(
        None,
        "Steps of gradient descent that refine the closed-form head, within its budget. With any, "
        f"its probabilities are calibrated too. Default: {DEFAULT_REFINEMENT_STEPS}.",
        at_least=0,
        at_most=1000,
    )
    choose_layer: bool | None = setting(
        None,
        "Spend 3% of the closed form's budget to choose which stage of a ResNet the head reads, up "
        "to --feature_block. auto does so unless you give --feature_block or --feature_grid.",
        fallback=False,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    """Sweep"""

    grid: tuple[str, ...] = setting(
        (),
        "An axis, as FLAG=VALUE,VALUE,... Repeat it for more axes. For a value that sets several "
        "flags, write 'AXIS=NAME: FLAG=VALUE FLAG=VALUE', once for each name.",
        may_change=True,
    )
    seeds: int = setting(
        3, "Runs of each point, from --seed upward.", at_least=1, at_most=10_000, may_change=True
    )
