"""`budget`."""

import dataclasses
from typing import TYPE_CHECKING, Any

from filmfed.errors import InputError
from filmfed.files import to_json
from filmfed.flags.command import Command
from filmfed.flags.tables import print_table, readable_bytes
from filmfed.privacy import BudgetConfig, compute_budget, statement
from filmfed.privacy.guarantee import rounded_up
from filmfed.settings import Settings, setting

if TYPE_CHECKING:
    from filmfed.privacy.comparison import Quote

_LEGEND = """
ε is at δ = {delta:.6g}, and z is the noise multiplier. Bytes are for --parameters={parameters}.
Noise and error are standard deviations in one coordinate, in units of the clip norm. The error is
that of the running sum of all updates. The noise is what each round's mean would need to give the
same error, if it were drawn independently in every round."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output(Settings):
    """Output"""

    runs: tuple[str, ...] = setting(
        (), "A run folder, or a folder to search for runs. The command then prints their total ε."
    )
    json: bool = setting(
        False,
        "Print the `privacy` object of result.json. With --population and no --mechanism it is "
        "that of gaussian, and its `comparison` has the table. For runs, print their total.",
    )


def _readable(name: str, quote: "Quote") -> dict[str, str]:
    privacy = quote.privacy
    bands = (privacy.mechanism or {}).get("bands")
    return {
        "Mechanism": f"{name} ({bands})" if bands else name,
        "Cohort": f"{quote.clients_per_round:,}",
        "ε": rounded_up(privacy.epsilon),
        "z": f"{privacy.noise_multiplier:.4g}",
        "Noise": f"{quote.noise_on_mean:.3g}",
        "Error": f"{privacy.prefix_sum_error:.4g}",
        "Upload": readable_bytes(quote.bytes_up),
        "Server's memory": readable_bytes(quote.state_bytes),
        "Trusted": quote.trusted,
    }


def _print_comparison(config: BudgetConfig, as_json: bool) -> None:
    from filmfed.privacy.comparison import compare  # SciPy is too slow to import for --help.

    outcomes = compare(config)
    quotes = {name: each for name, each in outcomes.items() if not isinstance(each, InputError)}
    refusals = {name: str(each) for name, each in outcomes.items() if name not in quotes}
    if not quotes:
        raise InputError(refusals["gaussian"])
    first = next(iter(quotes.values())).privacy
    if as_json:
        table: dict[str, Any] = {name: dataclasses.asdict(each) for name, each in quotes.items()}
        table |= {name: {"refused": why} for name, why in refusals.items()}
        privacy = first.to_dict() if "gaussian" in quotes else {}
        print(to_json(privacy | {"comparison": table}).rstrip())
        return
    print_table([_readable(name, quote) for name, quote in quotes.items()])
    for name, why in refusals.items():
        print(f"{name}: {why}")
    print(_LEGEND.format(delta=first.delta, parameters=config.parameters))
    if config.mechanism:
        print(f"\n{statement(first)}")


def main(config: BudgetConfig, output: Output) -> None:
    """Prints the total of run folders, a comparison of mechanisms, or one guarantee."""
    if output.runs:
        from filmfed.flags.totals import print_total  # SciPy is too slow to import for --help.

        print_total(output.runs, config, as_json=output.json)
    elif config.is_private and config.population and not (output.json and config.mechanism):
        _print_comparison(config, output.json)
    elif output.json:
        guarantee = compute_budget(config)
        print(to_json(guarantee.to_dict() if guarantee else None).rstrip())
    else:
        print(statement(compute_budget(config)))


COMMAND = Command(BudgetConfig, main, options=Output, positional="runs")
