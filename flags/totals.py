"""`budget RUN_DIR…`: what finished and unfinished runs have spent together."""

import dataclasses
import os
from collections.abc import Sequence

from filmfed.errors import InputError
from filmfed.files import to_json
from filmfed.flags.tables import print_table
from filmfed.privacy import BudgetConfig
from filmfed.privacy.guarantee import rounded_up
from filmfed.runs.account import by_data, charges_under
from filmfed.runs.charges import Charge, Total


def print_total(folders: Sequence[str], config: BudgetConfig, *, as_json: bool) -> None:
    """Prints each run's ε and their total, and that of each data set if there are several."""
    for field in dataclasses.fields(config):
        if field.name != "delta" and config.is_given(field.name):
            raise InputError(f"Give run folders or --{field.name}, not both.")
    charges = sorted(charges_under(folders), key=lambda charge: charge.folder)
    if not charges:
        raise InputError(f"No run has trained a model in {', '.join(folders)}.")
    total, groups = Total.of(charges, delta=config.delta), by_data(charges)
    if as_json:
        accounts = [_as_json(group, config.delta) for group in groups]
        print(to_json(_as_json(charges, config.delta) | {"accounts": accounts}).rstrip())
        return
    print_table(
        [
            {
                "Run": _name(charge),
                "Data": str(number),
                "ε": rounded_up(charge.cost.epsilon),
                "δ": f"{charge.cost.delta:.3g}",
                "For each": charge.unit,
            }
            for number, group in enumerate(groups, 1)
            for charge in group
        ]
    )
    print()
    for number, group in enumerate(groups if len(groups) > 1 else (), 1):
        print(Total.of(group, delta=config.delta).sentence(f"on data {number}"))
    print(total.sentence("listed above"))


def _name(charge: Charge) -> str:
    return charge.folder if os.path.exists(charge.folder) else f"{charge.folder} (gone)"


def _as_json(charges: Sequence[Charge], delta: float | None) -> dict[str, object]:
    runs = [
        {"run_dir": each.folder, "epsilon": each.cost.epsilon, "delta": each.cost.delta}
        for each in charges
    ]
    return dataclasses.asdict(Total.of(charges, delta=delta)) | {"runs": runs}
