"""The bytes that federated runs sent, and their accuracy against those bytes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from filmfed.reports.charts import Chart, Lines
from filmfed.reports.names import flags_in_words
from filmfed.reports.pooling import QUESTION, best_on_validation, contenders
from filmfed.reports.runs import Run
from filmfed.reports.sections.curves import over_seeds
from filmfed.reports.sections.overview import NAME, scored_points
from filmfed.reports.tables import Table

_STORED_COSTS = (
    "parameters_per_client",
    "bytes_up_per_client",
    "bytes_down_per_client",
    "bytes_up",
    "bytes_down",
    "backbone_download_bytes",
)
_COSTS = (*_STORED_COSTS, "one_off_bytes_up_per_client")
_SIZE_FLAGS = ("lora_rank", "bits", "kept_fraction")
_MODEL = ["backbone", "adaptation", "method"]


def sent(runs: Sequence[Run]) -> pd.Series:
    """Returns the mean of each communication cost over the runs, or NaN where it is unknown."""
    return pd.DataFrame(map(_sent_by, runs), dtype=float).mean(skipna=False).round()


def _sent_by(run: Run) -> dict[str, float]:
    cost = {name: run.numbers.get(f"communication.{name}", math.nan) for name in _STORED_COSTS}
    users = run.population or math.nan
    before_rounds = math.nan
    if run.settings.get("algorithm") == "closed_form":
        # Every user sends three statistics, which are far larger than the head that they give.
        cost["bytes_up_per_client"] = cost["bytes_up"] / users
        cost["bytes_down_per_client"] = cost["bytes_down"] / users
    elif run.settings.get("closed_form_start"):
        before_rounds = _bytes_before_rounds(run) / users
    return {**cost, "one_off_bytes_up_per_client": before_rounds}


def _bytes_before_rounds(run: Run) -> float:
    if "bytes_up" not in run.metrics:
        return math.nan
    total = run.numbers.get("communication.bytes_up", math.nan)
    return total - run.metrics.bytes_up.sum(skipna=False)


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    """Yields the table of federated runs' communication, and charts of accuracy against it."""
    federated = _best_of_each_size(settings[settings.command == "fl-train"])
    if federated.empty:
        return
    costs = federated.join(pd.DataFrame(map(sent, federated.runs), index=federated.index))
    has_closed_form = any(runs[0].settings.get("algorithm") == "closed_form" for runs in costs.runs)
    exchange = ", or for the closed form's one exchange" if has_closed_form else ""
    yield Table(
        "communication",
        "Parameters and bytes",
        costs[[*NAME, "epsilon", "test", "test_interval", *_COSTS]],
        f"Figures per client are for one round{exchange}. Bytes up and down are those of a whole "
        "run, without the backbone, which each client downloads once.",
        ("test",),
    )
    points = scored_points(costs[costs.duplicated(["dataset", "level"], keep=False)])
    points = points.sort_values(["dataset", "level"], kind="stable")
    yield from Lines(
        name="accuracy_against_bytes_up",
        title="Accuracy against the bytes that clients uploaded",
        note="Settings of unknown bytes are left out." if points.bytes_up.isna().any() else "",
        x_label="Uploaded in the whole run",
        x_unit="B",
        panels=["dataset", "privacy"],
        series=_MODEL,
        log="x",
    ).charts(points.assign(x=points.bytes_up, tag=points.message_size))
    yield from _during_training(points)
    yield from _by_parameters_and_bytes(points)


def _best_of_each_size(federated: pd.DataFrame) -> pd.DataFrame:
    """A smaller message is not beaten by a larger one: that trade is what this section shows."""
    flags = [runs[0].acting for runs in federated.runs]
    sizes = [{name: each[name] for name in _SIZE_FLAGS if name in each} for each in flags]
    federated = federated.assign(message_size=list(map(flags_in_words, sizes)))
    for _, variants in federated.groupby([*QUESTION, "message_size"], dropna=False):
        if (variants.choice == "beaten").all():
            federated.loc[best_on_validation(variants), "choice"] = "best"
    return contenders(federated, "fl-train") if len(federated) else federated


def _during_training(settings: pd.DataFrame) -> Iterator[Chart]:
    curves = [_validation_against_bytes(row) for row in settings.itertuples()]
    curves = [curve for curve in curves if len(curve) > 1]
    yield from Lines(
        name="validation_against_bytes_up",
        title="Validation score against the bytes uploaded so far",
        x_label="Uploaded so far",
        x_unit="B",
        y_label="Validation score (%)",
        panels=["dataset", "privacy"],
        series=[*_MODEL, "message_size"],
        log="x",
        dense=True,
    ).charts(pd.concat(curves, ignore_index=True) if curves else pd.DataFrame())


def _validation_against_bytes(row: Any) -> pd.DataFrame:
    if not all({"round", "bytes_up"} <= set(run.metrics) for run in row.runs):
        return pd.DataFrame()
    so_far = pd.concat(
        _bytes_before_rounds(run) + run.metrics.set_index("round").bytes_up.cumsum()
        for run in row.runs
    )
    curve = over_seeds(row.runs, f"validation_{row.metric}")
    names = {name: getattr(row, f"{name}_words") for name in ("dataset", *_MODEL)}
    return curve.assign(
        x=so_far.groupby(level=0).mean(),
        privacy=row.privacy,
        message_size=row.message_size,
        **names,
    ).dropna(subset=["x", "y"])


def _by_parameters_and_bytes(points: pd.DataFrame) -> Iterator[Chart]:
    has_rounds = [runs[0].settings.get("algorithm") != "closed_form" for runs in points.runs]
    by_cost = [
        points.assign(
            x=points.bytes_up + points.bytes_down, x_label="Bytes sent both ways in the whole run"
        ),
        points.assign(x=points.parameters_per_client, x_label="Parameters that a client sends").loc[
            has_rounds
        ],
    ]
    yield from Lines(
        name="accuracy_against_communication",
        title="Accuracy against parameters, and against bytes both ways",
        panels=["dataset", "privacy"],
        series=_MODEL,
        log="x",
        folded=True,
    ).charts(pd.concat(by_cost))
