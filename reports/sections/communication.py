"""What federated runs sent, and what it bought."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from filmfed.reports.charts import Chart, Lines
from filmfed.reports.pooling import contenders, values
from filmfed.reports.sections.overview import NAME, RANGE_NOTE, scored_points
from filmfed.reports.tables import Table

_COSTS = (
    "parameters_per_client",
    "bytes_up_per_client",
    "bytes_down_per_client",
    "bytes_up",
    "bytes_down",
    "backbone_download_bytes",
)


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    federated = contenders(settings, "fl-train")
    costs = federated.assign(
        **{
            name: [
                np.mean(values(runs, f"communication.{name}")).round() for runs in federated.runs
            ]
            for name in _COSTS
        }
    )
    yield Table(
        "communication",
        "Parameters and bytes",
        costs[[*NAME, "epsilon", "test", "test_interval", *_COSTS]],
        "Figures per client are for one round. Bytes up and down are what a whole run really sent, "
        "without the backbone, which each client downloads once.",
        ("test",),
    )
    points = scored_points(costs[costs.duplicated(["dataset", "level"], keep=False)])
    by_cost = [
        points.assign(x=points.parameters_per_client, cost="parameters a round"),
        points.assign(x=points.bytes_up + points.bytes_down, cost="bytes in all"),
    ]
    yield from Lines(
        name="accuracy_against_communication",
        title="Accuracy against communication",
        note=RANGE_NOTE,
        x_label="Sent",
        y_label="%",
        panels=["dataset", "privacy", "measure", "cost"],
        series=["backbone", "adaptation", "method"],
        log="x",
    ).charts(pd.concat(by_cost).sort_values(["cost", "dataset", "level"], kind="stable"))
