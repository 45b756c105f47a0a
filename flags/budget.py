"""`budget`."""

import dataclasses

from filmfed.files import to_json
from filmfed.flags.command import Command
from filmfed.privacy import BudgetConfig, compute_budget, statement
from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output(Settings):
    """Output"""

    json: bool = setting(False, "Print the `privacy` object of result.json.")


def main(config: BudgetConfig, output: Output) -> None:
    guarantee = compute_budget(config)
    print(
        to_json(guarantee and guarantee.to_dict()).rstrip() if output.json else statement(guarantee)
    )


COMMAND = Command(BudgetConfig, main, options=Output)
