"""How each test user and each class fares, behind the mean."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from filmfed.reports.charts import Chart, Lines
from filmfed.reports.pooling import TRAINING, contenders, estimate, half_width, values
from filmfed.reports.runs import Run
from filmfed.reports.sections.overview import subject
from filmfed.reports.tables import Table, sentences

OUTSIDE_EPSILON = "These scores are exact. ε protects the training data, and not the test data."
_CONFUSIONS_A_SETTING = 5
_BY_USER = {
    "mean": "per_client.mean",
    "median": "per_client.median",
    "tenth_percentile": "per_client.p10",
}
_PERSONALIZED = {
    "mean_before": "personalized.before.mean",
    "mean_after": "personalized.mean",
    "median_before": "personalized.before.median",
    "median_after": "personalized.median",
    "tenth_percentile_before": "personalized.before.p10",
    "tenth_percentile_after": "personalized.p10",
    "users_who_gained": "personalized.share_improved",
}


def class_scores(runs: Sequence[Run]) -> pd.Series:
    """Returns the mean over the runs of each class's test score."""
    return pd.DataFrame([run.class_scores for run in runs], dtype=float).mean()


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    """Yields the scores by user and by class, after personalization, and of calibration."""
    trained = contenders(settings, *TRAINING)
    caveat = OUTSIDE_EPSILON if trained.delta.notna().any() else ""
    for part in _parts(trained):
        yield dataclasses.replace(part, note=sentences(part.note, caveat))


def _parts(trained: pd.DataFrame) -> Iterator[Table | Chart]:
    yield Table(
        "users",
        "Scores by test user",
        _scores(trained, _BY_USER, users="per_client.clients"),
        "Each user counts once, whatever their amount of data.",
        tuple(_BY_USER),
    )
    yield from _deciles(trained)
    counts = {"users": "personalized.clients", "too_small_to_split": "personalized.too_small"}
    yield Table(
        "personalized",
        "Before and after personalization",
        _scores(trained, _PERSONALIZED, **counts),
        "Each test user fine-tunes the model on part of their data, and both scores are on the "
        "rest.",
        tuple(_PERSONALIZED),
    )
    yield Table(
        "calibration",
        "Calibration",
        _scores(trained, {"calibration_error": "calibration_error"}),
        "The mean gap between the model's confidence and its accuracy.",
        ("calibration_error",),
    )
    yield from _classes(trained[trained.metric == "accuracy"])


def _scores(settings: pd.DataFrame, scores: dict[str, str], **counts: str) -> pd.DataFrame:
    """A row for each setting that has them. Both tables map a column to a result's name."""
    rows = []
    for row in settings.itertuples():
        if not any(f"test.{name}" in row.runs[0].numbers for name in scores.values()):
            continue
        cells = subject(row, "epsilon")
        for column, name in counts.items():
            cells[column] = np.mean(values(row.runs, f"test.{name}")).round()
        for column, name in scores.items():
            cells |= estimate(column, row.runs, f"test.{name}")
        rows.append(cells)
    return pd.DataFrame(rows)


def _deciles(settings: pd.DataFrame) -> Iterator[Chart]:
    deciles = [100 * pd.DataFrame([run.user_deciles for run in runs]) for runs in settings.runs]
    points = settings.assign(
        x=[10.0 * each.columns.to_numpy() for each in deciles],
        y=[each.mean().to_numpy() for each in deciles],
        interval=[half_width(each.std().to_numpy(), len(each)) for each in deciles],
    )
    drawn = ["x", "y", "interval"]
    yield from Lines(
        name="user_deciles",
        title="The spread of scores over test users",
        dense=True,
        x_label="Percentile of users",
        y_label="Score (%)",
        panels=["dataset", "privacy"],
        series=["backbone", "adaptation", "method"],
    ).charts(points.explode(drawn).astype(dict.fromkeys(drawn, float)))


def _classes(settings: pd.DataFrame) -> Iterator[Table]:
    accuracies, confusions = [], []
    for row in settings.itertuples():
        accuracies += [(row.setting, *each) for each in class_scores(row.runs).items()]
        confusions += [(row.setting, *each) for each in _commonest_confusions(row.runs)]
    yield Table(
        "classes",
        "Test accuracy of each class",
        pd.DataFrame(accuracies, columns=["setting", "class", "accuracy"]),
        fractions=("accuracy",),
        folded=True,
    )
    yield Table(
        "confusions",
        "The commonest confusions",
        pd.DataFrame(confusions, columns=["setting", "class", "taken_for", "share_of_the_class"]),
        "Each run's result.json has its whole confusion matrix.",
        ("share_of_the_class",),
        folded=True,
    )


def _commonest_confusions(runs: Sequence[Run]) -> list[tuple[str, str, float]]:
    matrices = [run.confusion for run in runs if not run.confusion.empty]
    if not matrices:
        return []
    counts = pd.concat(matrices).groupby(level=0, sort=False).sum()
    shares = counts.div(counts.sum(axis=1), axis=0).stack()
    is_mistake = shares.index.get_level_values(0) != shares.index.get_level_values(1)
    commonest = shares[is_mistake & (shares > 0)].nlargest(_CONFUSIONS_A_SETTING)
    return [(true, taken, share) for (true, taken), share in commonest.items()]
