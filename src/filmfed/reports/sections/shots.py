"""Centralized few-shot learning: section 4 of the few-shot paper, from the user's runs."""

import dataclasses
from collections.abc import Iterator

import pandas as pd

from filmfed.reports import few_shot
from filmfed.reports.charts import Chart, Lines, heat_map, labels
from filmfed.reports.few_shot import MODEL
from filmfed.reports.pooling import contenders, privacy_label
from filmfed.reports.published import papers
from filmfed.reports.recipes import recipes
from filmfed.reports.sections.overview import scored_points
from filmfed.reports.tables import Table, sentences


def parts(settings: pd.DataFrame) -> Iterator[Table | Chart]:
    """Yields the few-shot paper's tables and charts, for the settings of `train`."""
    points = scored_points(contenders(settings, "train").dropna(subset="test"))
    if points.empty:
        return
    lines = scored_points(recipes(settings, "train").dropna(subset="test"))
    yield from _against_shots(lines.sort_values([*MODEL, "level"]))
    decided = points[points.choice != "open"]
    left_out = "Undecided variants are left out." if len(decided) < len(points) else ""
    for part in _analyses(decided):
        yield dataclasses.replace(part, note=sentences(part.note, left_out))


def _analyses(decided: pd.DataFrame) -> Iterator[Table | Chart]:
    yield _table(
        "shot_multipliers",
        "Shot multiplier",
        few_shot.shot_multipliers(decided.assign(test=decided.test_median)),
        "The shots that a private model needs to match a reference without privacy, and their "
        "ratio to the reference's. Medians over seeds are interpolated between the shots that ran.",
    )
    difficulties = few_shot.transfer_difficulties(decided)
    yield from _transfer_difficulty(decided, difficulties)
    yield from _film_minus_head(decided, difficulties)
    yield _vtab(decided)


def _against_shots(points: pd.DataFrame) -> Iterator[Chart]:
    is_curve = points.groupby(MODEL).shots.transform("nunique") > 1
    curves = points[is_curve].assign(x=points.shots[is_curve])
    lines = Lines(
        name="accuracy_against_shots",
        title="Accuracy against shots and ε",
        x_label="Examples a class",
        panels=MODEL,
        series=["privacy"],
        log="x",
    )
    yield from lines.charts(curves)
    yield from dataclasses.replace(
        lines,
        name="train_and_test_against_shots",
        title="Train and test accuracy against shots",
        dashes="A dashed line is the score on the training examples.",
        y_label="Score (%)",
    ).charts(curves.assign(dashed=100 * curves.train).dropna(subset="train"))
    yield from Lines(
        name="train_against_test",
        title="Train against test accuracy",
        note="A point for each data set and number of shots. The further it lies under the "
        "diagonal, the more its model overfits.",
        x_label="Train score (%)",
        panels=MODEL[1:],
        series=["privacy"],
        joined=False,
        decorate=lambda axes: axes.axline((0, 0), slope=1, color="grey", linewidth=0.7),
    ).charts(points.assign(x=100 * points.train).drop(columns="interval"))


def _table(name: str, title: str, frame: pd.DataFrame, note: str, *fractions: str) -> Table:
    frame = frame.rename(columns={"level": "epsilon"})
    return Table(name, title, frame, note, fractions)


def _transfer_difficulty(points: pd.DataFrame, known: pd.DataFrame) -> Iterator[Table | Chart]:
    is_as_published = (known.backbone == "vitb16") & (
        known.shots.fillna(0) == known.dataset.map({"cifar10": 100}).fillna(0)
    )
    published = known.dataset.map(papers.transfer_difficulties()).where(is_as_published)
    source = ""
    if published.notna().any():
        source = f"Published figures, for ViT-B on 1,000 examples, are from “{papers.FEW_SHOT}”."
    yield _table(
        "transfer_difficulty",
        "Transfer difficulty",
        known.assign(published=published),
        sentences("100 (All − Head) / All, without privacy.", source),
        "all",
        "head",
    )
    panels = [*MODEL[1:], "shots"]
    placed = _with_difficulty(points, known).dropna(subset="difficulty").sort_values("level")
    placed = placed.groupby(labels(placed, panels)).filter(lambda each: each.dataset.nunique() > 1)
    yield from Lines(
        name="accuracy_against_transfer_difficulty",
        title="Accuracy against transfer difficulty",
        x_label="Transfer difficulty",
        panels=panels,
        series=["privacy"],
    ).charts(
        placed.assign(x=placed.difficulty, tag=placed.dataset_words.where(placed.delta.isna(), ""))
    )


def _with_difficulty(frame: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    means = known.groupby(["dataset", "backbone", "shots"], dropna=False).difficulty.mean()
    return frame.merge(means.reset_index(), how="left")


def _film_minus_head(points: pd.DataFrame, known: pd.DataFrame) -> Iterator[Table | Chart]:
    pairs = few_shot.film_minus_head(points)
    note = "Test accuracy of FiLM minus that of Head, in points."
    order = "Data sets are in order of transfer difficulty, where it is known."
    names = ["dataset", "backbone", "method"]
    in_words = points[[*names, *(f"{name}_words" for name in names)]].drop_duplicates(names)
    placed = _with_difficulty(pairs, known).merge(in_words, on=names)
    placed["difficulty"] = placed.groupby(["dataset", "backbone"]).difficulty.transform("mean")
    placed = placed.sort_values(["difficulty", "dataset", "shots"])
    for index, (_, group) in enumerate(placed.groupby(["backbone", "method"])):
        rows = labels(group, ["dataset", "shots"])
        cells = group.assign(row=rows).pivot(index="row", columns="level", values="film_minus_head")
        cells = cells.loc[list(dict.fromkeys(rows))].rename(columns=privacy_label)
        yield heat_map(
            f"film_minus_head_{index + 1}",
            f"FiLM minus Head: {labels(group, ['backbone', 'method'])[0]}",
            100 * cells.rename_axis(index="Data", columns="Privacy"),
            sentences(note, order if group.difficulty.nunique() > 1 else ""),
        )
    table = _table(
        "film_minus_head", "FiLM minus Head", pairs, note, "film", "head", "film_minus_head"
    )
    yield dataclasses.replace(table, folded=True)


def _vtab(points: pd.DataFrame) -> Table:
    keys = ["backbone", "adaptation", "shots", "level", "group", "tasks"]
    published = few_shot.vtab_means(papers.accuracies()).rename(columns={"test": "published"})
    means = few_shot.vtab_means(points).merge(published[[*keys, "published"]], on=keys, how="left")
    note = "Where no task is missing, the mean of the few-shot paper's figures stands beside ours."
    return _table("vtab", "VTAB-1k means", means, note, "test", "published")
