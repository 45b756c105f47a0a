"""`fl-cost`."""

import csv
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from filmfed import fl
from filmfed.files import to_json
from filmfed.flags.command import Command
from filmfed.flags.tables import print_table, readable_bytes
from filmfed.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output(Settings):
    """Output"""

    table: bool = setting(
        False, "Print the cost of every pretrained backbone under every adaptation."
    )
    json: bool = setting(False, "Print the `communication` object; with --table, a list of them.")
    csv: bool = setting(False, "Print the table as CSV.")


def _seconds(seconds: float | None) -> str:
    return "unknown" if seconds is None else f"{seconds:,.3f} s"


def _readable(cost: dict[str, Any]) -> dict[str, str]:
    def time(of: str) -> str:
        return _seconds(cost[f"transfer_{of}"] + (cost[f"compute_{of}"] or 0))

    return {
        "Backbone": cost["model_type"],
        "Adaptation": cost["adaptation"],
        "Parameters": f"{cost['parameters_per_client']:,}",
        "Client up": readable_bytes(cost["bytes_up_per_client"]),
        "Client down": readable_bytes(cost["bytes_down_per_client"]),
        "Round up": readable_bytes(cost["bytes_up_per_round"]),
        "Run up": readable_bytes(cost["bytes_up"]),
        "Round's time": time("seconds_per_round"),
        "Run's time": time("seconds"),
        "Backbone down": readable_bytes(cost["backbone_download_bytes"]),
        "Its time": _seconds(cost["backbone_download_seconds"]),
    }


def _notes(config: fl.CostConfig, cost: dict[str, Any]) -> Iterator[str]:
    run = config.spec()
    if run.total_rounds:
        yield f"The run has {run.total_rounds:,} rounds of {config.clients_per_round:,} clients."
    if run.closed_form:
        count = len(run.closed_form.shares)
        yield f"All {config.population:,} users take part in the closed form, in {count} exchanges."
    yield "Each client downloads the frozen backbone once."
    rates = f"{config.upload_mbps:g} Mbit/s up and {config.download_mbps:g} down"
    if computing := cost["compute_seconds_per_round"]:
        yield f"Times are at {rates}, and include {_seconds(computing)} of computing per round."
    else:
        yield f"Times are for transfer alone, at {rates}. --examples_per_second adds computing."
    if up := cost["masking_bytes_up_per_client"]:
        down = readable_bytes(cost["masking_bytes_down_per_client"])
        yield f"Secure aggregation adds {readable_bytes(up)} up and {down} down for each client."


def main(config: fl.CostConfig, output: Output) -> None:
    """Prints the cost of one model or of all, as a table, JSON or CSV."""
    costs = fl.cost_table(config) if output.table else [fl.communication_cost(config)]
    if output.json:
        print(to_json(costs if output.table else costs[0]), end="")
    elif output.csv:
        writer = csv.DictWriter(sys.stdout, list(costs[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(costs)
    else:
        print_table([_readable(cost) for cost in costs])
        print("", *_notes(config, costs[0]), sep="\n")


COMMAND = Command(fl.CostConfig, main, options=Output)
