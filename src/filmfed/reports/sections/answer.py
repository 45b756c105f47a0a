"""What the page opens with: accuracy against ε, and the best setting at each ε if there is one."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from filmfed.privacy.guarantee import NOT_PRIVATE, rounded_up
from filmfed.reports.charts import Chart, Lines, labels, short
from filmfed.reports.names import in_words
from filmfed.reports.pooling import TRAINING, best_on_validation, privacy_label, weakest
from filmfed.reports.recipes import recipes
from filmfed.reports.sections.communication import sent
from filmfed.reports.sections.guarantees import warning
from filmfed.reports.sections.overview import scored_points
from filmfed.reports.sections.privacy_cost import most_alike_without_privacy, other_differences
from filmfed.reports.tables import INTERVAL


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    """Describes the best setting for one task and one ε, in words.

    Attributes:
      task: The data, and how it was trained on.
      name: The setting's number and name.
      figures: Its score, ε and cost, each under its caption.
      sentences: What its ε means, how it was chosen, and what it cost.
      warning: Why its ε may not be believed, if there is a reason.
    """

    task: str
    name: str
    figures: dict[str, str]
    sentences: list[str]
    warning: str


def answers(settings: pd.DataFrame) -> list[Answer]:
    """Returns an answer for each data set, command and ε. Runs at different ε are not rivals.

    Each task's largest finite ε comes first, and among those the task with the most runs. A task
    gets an answer without privacy only if it has no private run. There is none where several
    settings share an ε and none has a validation score, since test scores never choose.
    """
    tasks = settings[settings.command.isin(TRAINING)].groupby(["command", "dataset", "metric"])
    ranked = []
    for _, task in tasks:
        levels = sorted(set(task.level) - {math.inf}, reverse=True) or [math.inf]
        for rank, level in enumerate(levels):
            rivals = task[task.level == level]
            if len(rivals) == 1 or rivals.validation.notna().any():
                ranked.append(((rank, -task.seeds.sum()), _answer(task, level)))
    return [answer for _, answer in sorted(ranked, key=lambda each: each[0])]


def _answer(settings: pd.DataFrame, level: float) -> Answer:
    kind = "settings" if level == math.inf else f"settings at {privacy_label(level)}"
    index, how_chosen = _choose(settings[settings.level == level], kind)
    chosen = settings.loc[[index]]
    (row,) = chosen.itertuples()
    figures = {_score_caption(row): _score(row), "Privacy": _epsilon(row)}
    total = sent(row.runs)["bytes_up"] if row.command == "fl-train" else math.nan
    if not math.isnan(total):
        figures["Uploaded in all"] = short(total, "B")
    if seconds := _training_seconds(row):
        figures["Training time"] = _duration(seconds)
    sentences = [
        f"± is {INTERVAL}." if "±" in _score(row) else "",
        _noise_on_score(row),
        _guarantee(row),
        how_chosen,
        _cost_of_privacy(row, settings),
        _communication(row),
    ]
    (name,) = labels(chosen, ["backbone", "adaptation", "method", "shots", "variant"])
    return Answer(
        task=f"{row.dataset_words}, {row.command_words}",
        name=f"{row.setting} {name}",
        figures=figures,
        sentences=[sentence for sentence in sentences if sentence],
        warning=warning(row.runs),
    )


def _choose(candidates: pd.DataFrame, kind: str) -> tuple[int, str]:
    """Returns the index of the best, and a sentence on how it was found without test scores."""
    if len(candidates) == 1:
        return candidates.index[0], ""
    validated = candidates.dropna(subset="validation")
    how = f"Of {len(candidates)} {kind}, it has the best validation score"
    if missing := len(candidates) - len(validated):
        how += f" (settings without one: {missing})"
    uncharged = " The budget command gives their total ε." if kind != "settings" else ""
    return best_on_validation(validated[validated.choice != "beaten"]), f"{how}.{uncharged}"


def _split(row: Any) -> str:
    return "validation" if math.isnan(row.test) and not math.isnan(row.validation) else "test"


def _score_caption(row: Any) -> str:
    seeds = f", over {row.seeds} runs" if row.seeds > 1 else ""
    return f"{_split(row).capitalize()} {in_words('metric', row.metric)}{seeds}"


def _score(row: Any) -> str:
    mean, interval = getattr(row, _split(row)), getattr(row, f"{_split(row)}_interval")
    if math.isnan(mean):
        return "not scored"
    return f"{mean:.1%}" if math.isnan(interval) else f"{mean:.1%} ± {100 * interval:.1f}"


def _noise_on_score(row: Any) -> str:
    error = getattr(row, f"{_split(row)}_noise_error")
    if math.isnan(error):
        return ""
    return (
        "The score is a mean over held-out records, with noise that protects them. Its standard "
        f"error is {100 * error:.1f} points in each run."
    )


def _epsilon(row: Any) -> str:
    return "none" if row.epsilon == math.inf else f"ε = {rounded_up(row.epsilon)}"


def _guarantee(row: Any) -> str:
    run = weakest(row.runs)
    guarantee = run.guarantee
    if guarantee is None:
        return NOT_PRIVATE
    text = (
        f"The trained model is differentially private for each {guarantee.unit}, with "
        f"ε = {rounded_up(row.epsilon)} at δ = {rounded_up(row.delta)} under "
        f"{guarantee.adjacency} adjacency. A smaller ε is a stronger guarantee."
    )
    notes = [note for note in guarantee.notes if note not in run.corrections]
    return " ".join(filter(None, [text, run.trust, *notes]))


def _cost_of_privacy(row: Any, settings: pd.DataFrame) -> str:
    other = most_alike_without_privacy(row, settings) if row.level < math.inf else None
    if other is None or (other.backbone, other.adaptation) != (row.backbone, row.adaptation):
        return ""
    caveat = ", though it was trained with other settings" if other_differences(row, other) else ""
    return f"The same model without privacy, {other.setting}, scores {other.test:.1%}{caveat}."


def _communication(row: Any) -> str:
    if row.command != "fl-train":
        return ""
    cost = sent(row.runs)
    rounds = row.runs[0].numbers.get("rounds")
    if math.isnan(cost["bytes_up_per_client"]):
        return "What its clients upload is unknown."
    each = short(cost["bytes_up_per_client"], "B")
    if not rounds:
        return f"Each client uploads {each} in all."
    text = f"It ran for {rounds:,} rounds, and a client uploads {each} in each that it joins."
    if (once := cost["one_off_bytes_up_per_client"]) > 0:
        text += f" Before them, every client uploads {short(once, 'B')} once."
    return text


def _training_seconds(row: Any) -> float:
    """Returns the mean time of a run's rounds or steps, or 0 if they were not timed."""
    if any(run.guarantee and run.guarantee.tuning_charged for run in row.runs):
        return 0.0  # It would hint at the number of trials, which must stay secret.
    timed = [run.metrics.seconds.sum() for run in row.runs if "seconds" in run.metrics]
    return float(np.mean(timed)) if timed else 0.0


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def against_epsilon(settings: pd.DataFrame) -> Iterator[Chart]:
    """Yields the charts of test score against ε, with a line for each recipe."""
    points = scored_points(recipes(settings, *TRAINING))
    points = points.assign(x=points.level)
    panels = ["dataset", "command", "shots"]
    worth_drawing = points.groupby(labels(points, panels)).filter(
        lambda panel: len(panel) > 1 and np.isfinite(panel.x).any()
    )
    yield from Lines(
        name="accuracy_against_epsilon",
        title="Accuracy against ε",
        x_label="True ε of the trained model",
        panels=panels,
        series=["backbone", "adaptation", "method"],
        log="x",
    ).charts(worth_drawing)
